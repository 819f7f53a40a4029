"""The names under which a turn appears in Temporal."""

import json

from headway._types.text import digest

_MAX_KEYWORD_BYTES = 2000

WORKFLOW = "AgentTurn"
READ_PENDING = "headway.ReadPending"
DEFAULT_QUEUE = "headway"
TASK_TIMEOUT_SECONDS = 5  # How long a turn waits for a worker that died in a workflow task.

STATUS = "HeadwayStatus"
STOP_CODE = "HeadwayStopCode"
AGENT = "HeadwayAgent"
CONVERSATION = "HeadwayConversation"
SEARCH_ATTRIBUTES = (STATUS, STOP_CODE, AGENT, CONVERSATION)

# The types of an activity's failure. Histories hold them, so they never change.
UNREACHABLE = "StoreAway"
WRONG_WORKER = "WrongWorker"
TURN_ENDED = "TurnEnded"
FAULT = "InternalError"

# Signals that turns and workers send. Histories hold these too.
WAKE = "_wake"
SUPERSEDE = "_supersede"
CHILD_PENDING = "_child_pending"
DETACH = "_detach"
LATE_RESULT = "_late_result"
MODEL_READY = "_called"
WORK_ENDED = "_call_ended"
OFFER = "_offer"
PASS_DOWN = "_pass_down"
INTERRUPT = "_interrupt"
RESULT_READY = "_result_ready"
GIVE_WAY = "_give_way"
DELIVER = "_deliver"  # Only in the outbox. It starts a turn, and is never sent as a signal.

# Memo fields, which can be read with no worker running.
MEMO_TURN = "turn"
MEMO_STORE = "store"
MEMO_FINGERPRINT = "fingerprint"
MEMO_CONTEXT = "context"  # A digest of the turn's context.
MEMO_SENT_AT = "sent_at"  # Set if a turn continues as new before it has opened.
MEMO_JOINED = "joined"  # The turn that has taken this turn's message.
MEMO_TRACE = "traceparent"  # The caller's span.
MEMO_CLIENT_STORE = "client_store"  # The store in which the client has recorded the message.
MEMO_AFTER = "after"  # The turn that the same client last sent to the conversation.


def as_keyword(value: str) -> str:
    """Shortens a value to fit a search attribute.

    Temporal terminates a turn whose search attribute is over 2 kB as JSON, in which an emoji takes 12 bytes.
    """
    return value if len(json.dumps(value)) <= _MAX_KEYWORD_BYTES else f"{value[:100]}…{digest(value)}"


def quoted(value: str) -> str:
    """A string literal for a visibility query."""
    return "'" + value.replace("\\", "\\\\").replace("'", "\\'") + "'"
