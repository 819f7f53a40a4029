"""Puts an answer's pieces in the form of AG-UI's events."""

import json
from collections import Counter
from collections.abc import Iterator

from ag_ui import core as ui

from headway import Status
from headway.serve._answer import Answer, Broken, Called, Cited, Ending, News, Piece, Retracted, Returned, Words


def stop_id_of(turn_id: str, revision: int) -> str:
    return f"stop-{turn_id}-{revision}"


class Events:
    """One for each run. It keeps the client's messages in step, to leave out what they hold and to take text back.

    Those messages only ever go back to the client that sent them. The model never sees them.
    """

    def __init__(self, run: ui.RunAgentInput) -> None:
        self._run = run
        self._messages: dict[str, ui.Message] = {message.id: message for message in run.messages}
        replies = (each for each in run.messages if isinstance(each, ui.AssistantMessage))
        self._had_calls = {call.id for reply in replies for call in reply.tool_calls or ()}
        self._had_results = {each.tool_call_id for each in run.messages if isinstance(each, ui.ToolMessage)}
        self._chars: Counter[str] = Counter()  # How much of each message the answer has given so far.
        self._open: Words | None = None

    def started(self, answer: Answer) -> ui.BaseEvent:
        metadata = {"conversationId": answer.conversation_id, "turnId": answer.turn_id}
        return ui.RunStartedEvent(thread_id=self._run.thread_id, run_id=self._run.run_id, metadata=metadata)

    def of(self, piece: Piece) -> Iterator[ui.BaseEvent]:
        if not isinstance(piece, Words | News):
            yield from self._close()
        match piece:
            case Words():
                yield from self._words(piece)
            case Retracted():
                yield from self._retract(piece)
            case Cited():
                yield ui.CustomEvent(name="headway.citation", value={"url": piece.url, "title": piece.title})
            case Called() if piece.call_id not in self._had_calls:
                yield from self._called(piece)
            case Returned() if piece.call.call_id not in self._had_results:
                yield self._returned(piece)
            case News():
                yield ui.CustomEvent(name=f"headway.{piece.kind}", value=piece.data)
            case Ending():
                yield self._ending(piece)
            case Broken():
                yield ui.RunErrorEvent(message=piece.reason, code="INTERRUPTED")

    def _words(self, words: Words) -> Iterator[ui.BaseEvent]:
        message_id = _id_of(words.request, words.kind)
        message = self._messages.get(message_id)
        had = message.content or "" if isinstance(message, ui.AssistantMessage | ui.ReasoningMessage) else ""
        delta = words.text[max(len(had) - self._chars[message_id], 0) :]
        self._chars[message_id] += len(words.text)
        if not delta:
            return
        is_open = self._open is not None and _id_of(self._open.request, self._open.kind) == message_id
        if not is_open:
            yield from self._close()
            self._open = words
        if words.kind == "text":
            self._messages[message_id] = self._reply(message_id).model_copy(update={"content": had + delta})
            if not is_open:
                yield ui.TextMessageStartEvent(message_id=message_id, role="assistant")
            yield ui.TextMessageContentEvent(message_id=message_id, delta=delta)
        else:
            self._messages[message_id] = ui.ReasoningMessage(id=message_id, content=had + delta)
            if not is_open:
                yield ui.ReasoningStartEvent(message_id=message_id)
                yield ui.ReasoningMessageStartEvent(message_id=message_id, role="reasoning")
            yield ui.ReasoningMessageContentEvent(message_id=message_id, delta=delta)

    def _close(self) -> Iterator[ui.BaseEvent]:
        if self._open is None:
            return
        message_id = _id_of(self._open.request, self._open.kind)
        if self._open.kind == "text":
            yield ui.TextMessageEndEvent(message_id=message_id)
        else:
            yield ui.ReasoningMessageEndEvent(message_id=message_id)
            yield ui.ReasoningEndEvent(message_id=message_id)
        self._open = None

    def _retract(self, retracted: Retracted) -> Iterator[ui.BaseEvent]:
        removed = [self._messages.pop(_id_of(retracted.request, kind), None) for kind in ("text", "reasoning")]
        if any(removed):
            yield ui.MessagesSnapshotEvent(messages=list(self._messages.values()))

    def _called(self, call: Called) -> Iterator[ui.BaseEvent]:
        arguments = json.dumps(call.arguments)
        parent_id = call.request or call.call_id
        reply = self._reply(parent_id)
        made = ui.ToolCall(id=call.call_id, function=ui.FunctionCall(name=call.tool, arguments=arguments))
        self._messages[parent_id] = reply.model_copy(update={"tool_calls": [*(reply.tool_calls or ()), made]})
        yield ui.ToolCallStartEvent(tool_call_id=call.call_id, tool_call_name=call.tool, parent_message_id=parent_id)
        yield ui.ToolCallArgsEvent(tool_call_id=call.call_id, delta=arguments)
        yield ui.ToolCallEndEvent(tool_call_id=call.call_id)

    def _returned(self, returned: Returned) -> ui.BaseEvent:
        call_id = returned.call.call_id
        message_id = f"{call_id}-result"
        content = "The call was denied." if returned.outcome == "denied" else returned.text
        self._messages[message_id] = ui.ToolMessage(id=message_id, tool_call_id=call_id, content=content)
        return ui.ToolCallResultEvent(message_id=message_id, tool_call_id=call_id, content=content, role="tool")

    def _reply(self, message_id: str) -> ui.AssistantMessage:
        found = self._messages.get(message_id)
        return found if isinstance(found, ui.AssistantMessage) else ui.AssistantMessage(id=message_id)

    def _ending(self, ending: Ending) -> ui.BaseEvent:
        if ending.status is Status.FAILED:
            stop = ending.stop
            return ui.RunErrorEvent(
                message=stop.reason if stop else "The turn failed.", code=stop.code if stop else None
            )
        outcome: ui.RunFinishedOutcome
        if ending.status is Status.CANCELLED:
            outcome = ui.RunFinishedCancelledOutcome()
        elif interrupts := list(_interrupts(ending)):
            outcome = ui.RunFinishedInterruptOutcome(interrupts=interrupts)
        else:
            for_the_page = [call.call_id for call in ending.for_the_page]
            outcome = ui.RunFinishedSuccessOutcome(pending_tool_call_ids=for_the_page or None)
        run = self._run
        return ui.RunFinishedEvent(thread_id=run.thread_id, run_id=run.run_id, result=ending.output, outcome=outcome)


def _interrupts(ending: Ending) -> Iterator[ui.Interrupt]:
    for pending, call in ending.approvals:
        message = pending.reason or f"May the agent call {call.tool}?"
        yield ui.Interrupt(id=pending.id, reason="tool_call", tool_call_id=call.call_id, message=message)
    if question := ending.question:
        yield ui.Interrupt(id=question.call_id, reason="input_required", message=question.arguments["question"])
    if stop := ending.stop:
        yield ui.Interrupt(id=stop_id_of(ending.turn_id, ending.revision), reason=stop.code, message=stop.reason)


def _id_of(request: str, kind: str) -> str:
    return request if kind == "text" else f"{request}-{kind}"
