"""The lengths of calls' ids.

They have a module of their own because redaction needs them. `headway hook` loads redaction for every tool call of
another agent, and should not wait for the store's types to load too.
"""

CALL_ID_CHARS = 9
DEFERRED_ID_CHARS = 20
