"""The key of each record in a turn's log. Stores hold them, so none can change."""

from headway._types.text import digest
from headway._types.turn import Turn

MESSAGE = "message"
ANSWER = "answer"
CUT_SHORT = "reply/cut-short"
FORK_NOTICE = "note/fork"
WRITES = "writes"


def note(name: str) -> str:
    return f"note/{name}"


def joined(message_id: str) -> str:
    return f"joined/{message_id}"


def awaited(pending_id: str) -> str:
    return f"awaited/{pending_id}"


def question(question_id: str) -> str:
    return f"question/{question_id}"


def status(view: Turn) -> str:
    return f"status/{view.revision}/{digest(view.waiting, view.stop)}"


def redelivery(started_at: float) -> str:
    return f"redelivery/{started_at}"


def diagnosis(at: float) -> str:
    return f"diagnosis/{at}"


def unsent(number: int) -> str:
    return f"unsent/{number}"


def sent(request_id: str) -> str:
    return f"request/{request_id}"


def fragment(request_id: str, number: int) -> str:
    return f"{fragments_of(request_id)}{number}"


def fragments_of(request_id: str) -> str:
    """The keys of a request's text and of its reasoning all begin with this."""
    return f"text/{request_id}/"


def request_in(fragment_key: str) -> str:
    return fragment_key.split("/")[1]


def retracted(request_id: str) -> str:
    return f"retracted/{request_id}"


def response(request_id: str) -> str:
    return f"response/{request_id}"


def received(number: int) -> str:
    return f"received/{number}"


def reply(step: int) -> str:
    return f"reply/{step}"


def summary(number: int) -> str:
    return f"summary/{number}"


def started(call_id: str, start: int) -> str:
    return f"started/{call_id}/{start}"


def code_started(name: str, start: int) -> str:
    return f"code/{digest(name)}/{start}"


def withdrawn(work_name: str) -> str:
    return f"withdrawn/{work_name}"


def progress(call_id: str, start: int, number: int) -> str:
    return f"progress/{call_id}/{start}/{number}"


def verdict(subject: str) -> str:
    return f"verdict/{subject}"


def withheld(call_id: str) -> str:
    return f"withheld/{call_id}"


def wants_approval(call_id: str) -> str:
    return f"wants-approval/{call_id}"


def shown(pending_id: str) -> str:
    return f"pending/{pending_id}"


def decision(pending_id: str) -> str:
    return f"decision/{pending_id}"


def result(call_id: str) -> str:
    return f"result/{call_id}"


def late_result(call_id: str) -> str:
    return f"late/{call_id}"


def deferral(call_id: str) -> str:
    return f"deferred/{call_id}"


def delivered(message_id: str) -> str:
    return f"delivered/{message_id}"


def whole_result(call_id: str) -> str:
    return f"whole/{call_id}"
