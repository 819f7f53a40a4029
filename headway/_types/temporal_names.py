"""The names under which a turn appears in Temporal."""

WORKFLOW = "AgentTurn"
DEFAULT_QUEUE = "headway"
TASK_TIMEOUT_SECONDS = 5  # How long a turn waits for a worker that died in a workflow task.

STATUS = "HeadwayStatus"
STOP_CODE = "HeadwayStopCode"
AGENT = "HeadwayAgent"
CONVERSATION = "HeadwayConversation"
SEARCH_ATTRIBUTES = (STATUS, STOP_CODE, AGENT, CONVERSATION)

# The types of an activity's failure. Histories hold them, so they never change.
UNREACHABLE = "StoreAway"

# Memo fields, which can be read with no worker running.
MEMO_TURN = "turn"
MEMO_STORE = "store"
MEMO_FINGERPRINT = "fingerprint"


def quoted(value: str) -> str:
    """A string literal for a visibility query."""
    return "'" + value.replace("\\", "\\\\").replace("'", "\\'") + "'"
