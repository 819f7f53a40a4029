"""The type of each event's `data`. An `Event` whose `kind` is "text" has `DATA["text"]`, and so on.

Each is plain JSON. Later versions may add kinds and fields, so ignore those that you do not know.
"""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict  # pydantic reads only this one's classes on Python 3.11.


class FileData(TypedDict):
    """A picture or a PDF, without its bytes. The fields are those of `headway.types.FileRef`."""

    digest: str
    media_type: str
    name: str
    size: int
    tokens: int


class StopData(TypedDict):
    """Why a turn has stopped. `code` is the name of a `headway.StopCode`."""

    code: str
    reason: str
    evidence: list[str]


class WaitingData(TypedDict):
    """What a turn is waiting for. The fields are those of `headway.types.Waiting`."""

    reason: str
    until: str | None
    turn_id: str | None
    outage: bool


class MessageData(TypedDict):
    """The user's message, as the model gets it."""

    message_id: str | None
    text: str
    files: list[FileData]
    question_id: str | None


class StatusData(TypedDict):
    """The turn's status, stop or wait has changed. `status` is the name of a `headway.Status`."""

    status: str
    stop: StopData | None
    waiting: WaitingData | None
    revision: int | None
    queued_message: NotRequired[MessageData]
    """The message of a turn that is QUEUED. A `message` event with the same id follows, in whichever turn takes it."""


class GuidanceData(TypedDict):
    """What a person or a manager has told a stopped turn."""

    text: str


class RequestData(TypedDict):
    """A request is being sent to a model. Its `text`, `reasoning` and `response` events carry this `id`."""

    id: str
    step: int
    model: str


class TextData(TypedDict):
    """The next piece of a reply's text, or of its reasoning. `request` is the `id` of the request that it answers."""

    request: str
    text: str


class RetractedData(TypedDict):
    """Remove this request's text and reasoning, which are no part of the answer."""

    request: str


class ResponseData(TypedDict):
    """A request has ended: its outcome, its tokens and its cost. A count that is not known is None."""

    id: str
    step: int
    provider: str
    model: str
    purpose: Literal["step", "summary"]
    outcome: Literal["replied", "failed", "degenerated", "stunted", "lost"]
    error_class: str | None
    error: str | None
    retry_after_s: float | None
    waited_s: float
    seconds: float | None
    finish_reason: str | None
    reasoning_setting: Any
    streamed_chars: int
    input_tokens: int | None
    instruction_tokens: int | None
    history_tokens: int | None
    tool_result_tokens: int | None
    output_tokens: int | None
    cached_tokens: int | None
    cost_usd: float | None
    cache_lost: NotRequired[str]
    refused_files: NotRequired[list[str]]
    citations: NotRequired[list[dict[str, Any]]]


class AskedCallData(TypedDict):
    """A call as the model made it. Later events about the call carry the same `call_id`."""

    call_id: str
    tool: str
    arguments: dict[str, Any]


class ReplyData(TypedDict):
    """A reply has joined the conversation. Each of its calls gets one `result`, whether or not it runs."""

    message_id: str
    """The id of its request, if it had one."""
    step: int
    text: str
    """All of the text that streamed."""
    calls: list[AskedCallData]
    cut_short: bool


class CallData(TypedDict):
    """A tool has begun to run. After a crash, a call may begin again."""

    call_id: str
    tool: str
    preview: str
    arguments: dict[str, Any]


class ProgressData(TypedDict):
    """What a running tool has passed to `Call.progress`."""

    call_id: str
    tool: str
    text: str


class DeferredData(TypedDict):
    """The call sleeps, or its result comes later."""

    call_id: str
    tool: str
    reason: str
    until: str
    client: bool


class ResultData(TypedDict):
    """A call's result.

    `text` is the result, and `note` is what headway added for the model. `same_as` names the call whose result was
    reused. `total_chars` is set if `text` is only a part. `refused` says that the loop detector refused the call, and
    `child_id` is the turn of the sub-agent that did the work.
    """

    call_id: str
    tool: str
    text: str
    failed: bool
    files: list[FileData]
    note: str
    same_as: str | None
    total_chars: int | None
    refused: bool
    child_id: str | None


class LateResultData(TypedDict):
    """What a call really gave, after its `result` had said that it was lost or still pending."""

    call_id: str
    tool: str
    preview: str
    text: str
    failed: bool


class PendingData(TypedDict):
    """A call awaits approval, until a `decision` or a `result` names its `call_id`."""

    id: str
    call_id: str
    tool: str
    arguments: dict[str, Any]
    partial: NotRequired[bool]
    problem: NotRequired[str]
    reason: NotRequired[str]


class DecisionData(TypedDict):
    """A person has approved or denied a call. `arguments` is set if they edited it."""

    call_id: str
    step: int
    tool: str
    approved: bool
    by: str | None
    reason: str | None
    arguments: dict[str, Any] | None


class QuestionData(TypedDict):
    """The turn has asked the user a question. The `message` that answers it has this `id` as its `question_id`."""

    id: str
    text: str


class SummaryData(TypedDict):
    """The context has been compacted. `text` stands in for what was removed, and `tried` lists calls that failed."""

    how: Literal["summarised", "dropped", "cleared"]
    text: str
    tried: list[str]
    unread_chars: NotRequired[int]


class AnswerData(TypedDict):
    """The turn's answer: text, or the JSON of a typed answer."""

    output: Any


DATA: dict[str, type] = {
    "status": StatusData,
    "message": MessageData,
    "guidance": GuidanceData,
    "request": RequestData,
    "text": TextData,
    "reasoning": TextData,
    "retracted": RetractedData,
    "response": ResponseData,
    "reply": ReplyData,
    "call": CallData,
    "progress": ProgressData,
    "deferred": DeferredData,
    "result": ResultData,
    "late_result": LateResultData,
    "pending": PendingData,
    "decision": DecisionData,
    "question": QuestionData,
    "summary": SummaryData,
    "answer": AnswerData,
}
