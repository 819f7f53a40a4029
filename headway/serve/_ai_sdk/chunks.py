"""Puts an answer's pieces in the form of the AI SDK's UI message stream."""

from collections.abc import Callable, Iterator
from typing import Any

from headway import Status
from headway.serve._answer import ASK_USER, Broken, Called, Cited, Ending, News, Piece, Retracted, Returned, Words
from headway.types import Stop

Chunk = dict[str, Any]


class Chunks:
    """One for each stream. It must be given every piece, since it tracks which step and which part are open.

    `providerExecuted` says that the server runs a call. A call without it goes to the page's `onToolCall`.
    """

    def __init__(self, file_url: Callable[[str], str], can_reset_step: bool) -> None:
        self._file_url = file_url
        self._can_reset_step = can_reset_step
        self._step: str | None = None  # The request whose step is open.
        self._is_step_empty = False
        self._part: Words | None = None  # The first words of the text or reasoning part that is open.
        self._open_calls: set[str] = set()  # Of this step.
        self._calls_of_step: set[str] = set()

    def of(self, piece: Piece) -> Iterator[Chunk]:
        match piece:
            case Words():
                yield from self._words(piece)
            case Retracted() if piece.request == self._step:
                yield from self._retract(piece)
            case Cited():
                yield {"type": "source-url", "sourceId": piece.url, "url": piece.url, "title": piece.title}
            case Called():
                yield from self._called(piece)
            case Returned():
                yield from self._returned(piece)
            case News():
                yield {"type": f"data-{piece.kind}", "data": piece.data, "transient": True}
            case Broken():
                yield {"type": "error", "errorText": piece.reason}

    def restated(self, call: Called) -> Iterator[Chunk]:
        """For a reader who may lack this call's part. In an earlier step, the chunk would make a second part."""
        if call.call_id in self._calls_of_step:
            yield _input(call, is_for_the_page=False)

    def empty_step(self) -> Iterator[Chunk]:
        yield from self._close_part()
        yield from self._begin_step("")

    def ending(self, ending: Ending, metadata: dict[str, Any]) -> Iterator[Chunk]:
        yield from self._close_part()
        for pending, call in ending.approvals:
            yield from self.restated(call)
            yield {"type": "tool-approval-request", "toolCallId": call.call_id, "approvalId": pending.id}
        for call in [*ending.for_the_page, *filter(None, [ending.question])]:
            yield _input(call, is_for_the_page=True)
        if not isinstance(ending.output, str | None):
            yield {"type": "data-output", "id": "output", "data": ending.output}
        if ending.stop:
            yield {"type": "data-stop", "id": "stop", "data": stop_data(ending.stop, ending.revision)}
        if self._step is not None:
            yield {"type": "finish-step"}
        if ending.status is Status.FAILED:
            yield {"type": "error", "errorText": ending.stop.reason if ending.stop else "The turn failed."}
        yield {"type": "finish", "finishReason": _finish_reason(ending), "messageMetadata": metadata}

    def _words(self, words: Words) -> Iterator[Chunk]:
        if self._part is None or (self._part.request, self._part.kind) != (words.request, words.kind):
            yield from self._enter_step(words.request)
            self._part = words
            yield {"type": f"{words.kind}-start", "id": words.request}
        yield {"type": f"{words.kind}-delta", "id": words.request, "delta": words.text}

    def _retract(self, retracted: Retracted) -> Iterator[Chunk]:
        if self._can_reset_step:
            self._part = None
            self._is_step_empty = True
            yield {"type": "reset-step"}
        else:
            yield from self._close_part()
            yield {"type": "data-retracted", "data": {"request": retracted.request}}

    def _called(self, call: Called) -> Iterator[Chunk]:
        yield from self._enter_step(call.request)
        # The page sends a person's response only when all the calls of the last step are settled.
        if call.needs_person and self._open_calls:
            yield from self._begin_step(call.request)
        if call.tool == ASK_USER and call.needs_person:  # As text too, so that a page that draws no tools shows it.
            yield from self._words(Words(call.request, "text", call.arguments["question"]))
            yield from self._close_part()
        self._calls_of_step.add(call.call_id)
        if not call.needs_person:
            self._open_calls.add(call.call_id)
        yield _input(call, is_for_the_page=False)

    def _returned(self, returned: Returned) -> Iterator[Chunk]:
        call_id = returned.call.call_id
        self._open_calls.discard(call_id)
        about = {"toolCallId": call_id, "providerExecuted": True}
        match returned.outcome:
            case "denied":
                yield {"type": "tool-output-denied", "toolCallId": call_id}
            case "failed":
                yield {"type": "tool-output-error", "errorText": returned.text, **about}
            case "ok":
                yield {"type": "tool-output-available", "output": returned.text, **about}
        for file in returned.files:
            yield {"type": "file", "url": self._file_url(file.digest), "mediaType": file.media_type}

    def _enter_step(self, request: str) -> Iterator[Chunk]:
        yield from self._close_part()
        if request != self._step and not self._is_step_empty:
            yield from self._begin_step(request)
        self._step = request
        self._is_step_empty = False

    def _begin_step(self, request: str) -> Iterator[Chunk]:
        if self._step is not None:
            yield {"type": "finish-step"}
        yield {"type": "start-step"}
        self._step = request
        self._open_calls.clear()
        self._calls_of_step.clear()

    def _close_part(self) -> Iterator[Chunk]:
        if self._part:
            yield {"type": f"{self._part.kind}-end", "id": self._part.request}
            self._part = None

    def reopened(self) -> Iterator[Chunk]:
        """A new stream knows of no open part, so one that the reader's last stream left open begins again."""
        if self._part:
            yield {"type": f"{self._part.kind}-start", "id": self._part.request}


def stop_data(stop: Stop, revision: int) -> dict[str, Any]:
    return {"code": stop.code, "reason": stop.reason, "revision": revision}


def _input(call: Called, is_for_the_page: bool) -> Chunk:
    return {
        "type": "tool-input-available",
        "toolCallId": call.call_id,
        "toolName": call.tool,
        "input": call.arguments,
        "providerExecuted": not is_for_the_page,
    }


def _finish_reason(ending: Ending) -> str:
    if ending.approvals or ending.question or ending.for_the_page:
        return "tool-calls"
    return {Status.COMPLETED: "stop", Status.FAILED: "error"}.get(ending.status, "other")
