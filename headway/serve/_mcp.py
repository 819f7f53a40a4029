"""An MCP server with a tool for each agent, and one to come back for a turn that outlasts its call."""

import asyncio
import json
from contextlib import suppress
from typing import Any

from fastapi import HTTPException, Response
from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from pydantic import BaseModel, Field
from starlette.types import Receive, Scope, Send

import headway
from headway import Status
from headway.serve import _errors, _hiding, _message
from headway.serve._access import HOLDS_A_STREAM, Caller, ThisCaller, authenticated_router
from headway.serve._chat import Chat
from headway.types import Id

router = authenticated_router("", "MCP")

CHECK_TURN = "check_turn"
_WAIT_SECONDS = 45  # MCP clients commonly give a call 60 seconds.
_MAX_WAIT_SECONDS = 600


class _Waiting(BaseModel):
    wait_seconds: float = Field(
        default=_WAIT_SECONDS, ge=0, le=_MAX_WAIT_SECONDS, description="How long to wait for the answer."
    )


class _Task(_Waiting):
    message: _message.Text = Field(description="The task, or the answer to the agent's question.")
    conversation_id: Id | None = Field(default=None, description="From an earlier result, to go on from there.")
    message_id: Id | None = Field(default=None, description="Any unique text. It makes the call safe to repeat.")


class _Check(_Waiting):
    turn_id: Id


@router.api_route("/mcp", methods=["GET", "POST", "DELETE"], dependencies=HOLDS_A_STREAM, include_in_schema=False)
async def mcp(caller: ThisCaller) -> Response:
    return _Exchange(caller)


class _Exchange(Response):
    """Hands one request to the MCP SDK. There is no session, so each request gets a server of its own."""

    def __init__(self, caller: Caller) -> None:
        super().__init__()
        self._caller = caller

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        server = Server(
            "headway", version=headway.__version__, on_list_tools=self._list_tools, on_call_tool=self._call_tool
        )
        manager = StreamableHTTPSessionManager(server, json_response=True, stateless=True)
        async with manager.run():
            await manager.handle_request(scope, receive, send)

    async def _list_tools(self, *_: object) -> types.ListToolsResult:
        tools = [
            types.Tool(
                name=name,
                description=f"Give a task to the agent {name}, and wait for its answer. {description}".strip(),
                input_schema=_Task.model_json_schema(),
            )
            for name, description in self._caller.service.agents.items()
        ]
        check = types.Tool(
            name=CHECK_TURN,
            description="Wait for the answer to a task that an agent had not finished.",
            input_schema=_Check.model_json_schema(),
            annotations=types.ToolAnnotations(read_only_hint=True),
        )
        return types.ListToolsResult(tools=[*tools, check])

    async def _call_tool(self, _: ServerRequestContext[Any], call: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            return _result_of(await self._turn_for(call.name, call.arguments or {}))
        except HTTPException as error:
            problem = error.detail
        except headway.HeadwayError as error:
            problem = _errors.explained(error, self._caller.user.operator)[1]
        except Exception:  # The SDK would send the exception's own text.
            _errors.log.exception("cannot serve an MCP call")
            problem = _errors.UNAVAILABLE
        return types.CallToolResult(content=[types.TextContent(text=problem)], is_error=True)

    async def _turn_for(self, tool: str, arguments: dict[str, Any]) -> headway.Turn:
        caller = self._caller
        if tool != CHECK_TURN:
            caller.require_agent(tool)
        with _errors.as_the_callers_mistake():
            given = (_Check if tool == CHECK_TURN else _Task).model_validate(arguments)
        if isinstance(given, _Check):
            handle, _ = await caller.turn(given.turn_id)
        else:
            message = await _message.read(caller, None, given.message_id, given.message, [])
            chat = await _chat_for(caller, tool, given.conversation_id, message.id)
            handle = caller.client.turn((await chat.send(message)).turn_id)
        with suppress(TimeoutError):
            async with asyncio.timeout(given.wait_seconds):
                return _hiding.turn_for(caller.user, await handle.wait())
        return _hiding.turn_for(caller.user, await handle.status())


async def _chat_for(caller: Caller, agent: str, conversation_id: str | None, message_id: str) -> Chat:
    """A model may make an id up. Unless the caller has such a conversation, the id names a chat of their own."""
    if conversation_id is None:
        return await Chat.for_message(caller, agent, None, message_id)
    try:
        await caller.client.history(conversation_id, owner=caller.user.id, limit=1)
    except headway.NotFound:
        return await Chat.named(caller, agent, conversation_id)
    return await Chat.of_conversation(caller, agent, conversation_id)


def _result_of(turn: headway.Turn) -> types.CallToolResult:
    shown = turn.model_dump(mode="json")
    if turn.status is Status.COMPLETED:
        answer = shown["output"] if isinstance(shown["output"], str) else json.dumps(shown["output"])
        texts = [answer, f"(To follow up, pass conversation_id={json.dumps(turn.conversation_id)}.)"]
    else:
        texts = [f"There is no answer: the turn {turn.turn_id} is {turn.status}. {_how_to_go_on(turn)}"]
    return types.CallToolResult(
        content=[types.TextContent(text=text) for text in texts],
        structured_content=shown,
        is_error=turn.status in (Status.FAILED, Status.CANCELLED),
    )


def _how_to_go_on(turn: headway.Turn) -> str:
    come_back = f"call {CHECK_TURN} with turn_id={json.dumps(turn.turn_id)}. Do not send the task again."
    why = f"{turn.stop.code}: {turn.stop.reason}" if turn.stop else ""
    if turn.status.ended:
        return why or "It will not go on."
    if turn.question:
        conversation = json.dumps(turn.conversation_id)
        return f"It asks: {turn.question}\nTo answer, call {turn.agent} again with conversation_id={conversation}."
    if turn.pending:
        tools = ", ".join(call.tool for call in turn.pending)
        return f"A person has to approve its call of {tools}. When they have, {come_back}"
    if turn.stop:
        return f"{why}\nA person can resume it. When they have, {come_back}"
    if turn.waiting:
        return f"It is waiting: {turn.waiting.reason}\nTo wait with it, {come_back}"
    return f"It is still at work. To wait for it, {come_back}"
