"""How a detached call's outcome joins a transcript.

Providers accept a tool's result only straight after its call, and this call has been answered already. A user's message
will not do either, since text from outside would then carry the user's authority. So headway says that the wait is
over, and reads the outcome on the model's behalf, with a `read_result` call. Only that call's result holds the outcome.
"""

from dataclasses import dataclass

from headway._types.id_lengths import CALL_ID_CHARS
from headway._types.operations import Replied
from headway._types.records import Message, Reply, Result, ToolCall
from headway._types.text import digest
from headway.policies import control_tools, wording
from headway.policies.detector.fingerprint import attempt_of

AUTHOR = "headway"  # In the place of a model's name.


@dataclass(frozen=True)
class Told:
    notice: Message
    reply: Reply
    result: Result


def call_id_of(message_id: str) -> str:
    """The id of the call that reads the outcome."""
    return digest(message_id, length=CALL_ID_CHARS)


def told(preview: str, result: Result, step: int) -> Told:
    """`preview` is the deferred call's, and `step` is the last step that the turn has taken."""
    arguments = {"id": result.call_id, "offset": 0}
    call = ToolCall(id=result.call_id, name=control_tools.READ_RESULT, written=arguments, arguments=arguments)
    reply = Reply(step=step, model=AUTHOR, calls=(call,), answer=Replied(attempts=(attempt_of(call.name, arguments),)))
    return Told(Message(text=wording.wait_is_over(preview), source="headway"), reply, result)
