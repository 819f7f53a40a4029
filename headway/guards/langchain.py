"""Guards a LangChain agent: `create_agent(model, tools, middleware=[LoopGuard()])`."""

import threading
import uuid
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware import AgentMiddleware, AgentState
from langchain.agents.middleware.types import PrivateStateAttr, ToolCallRequest
from langchain_core.messages import ToolMessage, convert_to_messages
from langgraph.errors import GraphBubbleUp
from langgraph.types import Command

from headway._types.errors import describe_error
from headway._types.settings import Effect
from headway.guards._guard import Guard, warned

__all__ = ["LoopGuard"]

_Result = ToolMessage | Command[Any]
_MOST_RUNS = 2000  # One that ends in an error never says so.


class _State(AgentState[Any]):
    headway_run: NotRequired[Annotated[str, PrivateStateAttr]]


class LoopGuard(AgentMiddleware[_State, Any]):
    """Middleware that stops a LangChain agent from looping. Pass it in `create_agent(middleware=[…])`.

    A repeated call first gets a warning beside its result, and is then refused. If the model keeps trying, the run ends
    with `headway.LoopDetected`. Each run is watched separately.

    Args:
        effects: Each tool's effect, by name: "read", "poll", "idempotent" or "write". Mark a tool that is meant to be
            called repeatedly as "poll". For a tool that is not named, the guard guesses from its name and arguments.
        **thresholds: The settings of `[agents.NAME.detector]`, such as `same_runs=3`.

    Raises:
        headway.InvalidInput: An effect or a threshold is unknown or out of range.
    """

    state_schema = _State

    def __init__(self, *, effects: Mapping[str, Effect] | None = None, **thresholds: float) -> None:
        super().__init__()
        self._blank = Guard(effects, thresholds)
        self._runs: OrderedDict[str, Guard] = OrderedDict()
        self._lock = threading.Lock()

    def before_agent(self, state: _State, runtime: Any) -> dict[str, Any]:
        """Called by LangChain. Gives the run an id, under which its calls are remembered."""
        return {"headway_run": uuid.uuid4().hex}

    def after_agent(self, state: _State, runtime: Any) -> None:
        """Called by LangChain. Forgets the run that has ended."""
        with self._lock:
            self._runs.pop(state.get("headway_run", ""), None)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _Result]) -> _Result:
        """Called by LangChain. Refuses the call, or runs it and records its result. Raises `LoopDetected` to stop."""
        with (call := _Call(self._guard_of(request), request)).noting_errors():
            return call.refusal or call.answered(handler(request))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_Result]]
    ) -> _Result:
        """The async form of `wrap_tool_call`."""
        with (call := _Call(self._guard_of(request), request)).noting_errors():
            return call.refusal or call.answered(await handler(request))

    def wrap_model_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        """Called by LangChain. Raises `LoopDetected` instead of asking the model, if the run has been stopped."""
        self._guard_of(request).raise_if_stopped()  # Other middleware may have made a tool's result of it.
        return handler(request)

    async def awrap_model_call(self, request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        """The async form of `wrap_model_call`."""
        self._guard_of(request).raise_if_stopped()
        return await handler(request)

    def _guard_of(self, request: Any) -> Guard:
        run = request.state.get("headway_run") or uuid.uuid4().hex
        with self._lock:
            guard = self._runs.pop(run, None) or self._blank.anew()
            self._runs[run] = guard
            if len(self._runs) > _MOST_RUNS:
                self._runs.popitem(last=False)
        return guard


class _Call:
    """One tool call. It is checked when this is made, and `refusal` is set if it must not run."""

    def __init__(self, guard: Guard, request: ToolCallRequest) -> None:
        call = request.tool_call
        messages = request.state["messages"]
        self._guard = guard
        self._tool = call["name"]
        self._arguments = call["args"]
        self._step = next(message.id for message in reversed(messages) if message.type == "ai"), len(messages)
        self._verdict = guard.before(self._tool, self._arguments, self._step)
        refusal = ToolMessage(self._verdict.message, tool_call_id=call["id"], name=self._tool, status="error")
        self.refusal = None if self._verdict.runs else refusal

    def answered(self, result: _Result) -> _Result:
        if not isinstance(result, ToolMessage):
            self._observe(_without_ids(result), False)
            return result
        self._observe(result.content, result.status == "error")
        if not self._verdict.message:
            return result
        if isinstance(result.content, str):
            return result.model_copy(update={"content": warned(result.content, self._verdict)})
        warning = {"type": "text", "text": warned("", self._verdict).strip()}
        return result.model_copy(update={"content": [*result.content, warning]})

    @contextmanager
    def noting_errors(self) -> Iterator[None]:
        try:
            yield
        except GraphBubbleUp:
            raise
        except Exception as error:
            self._observe(describe_error(error), True)
            raise

    def _observe(self, result: object, failed: bool) -> None:
        self._guard.after(self._tool, self._arguments, result, failed, self._step)


def _without_ids(command: Command[Any]) -> object:
    """Gives what the model sees of a `Command`, without the call's id, which would make every result look new."""
    update = command.update if isinstance(command.update, dict) else {}
    return [message.content for message in convert_to_messages(update.get("messages", ()))] or update
