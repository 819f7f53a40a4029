"""The customer's side: send a message, and follow the conversation."""

import asyncio
import hashlib
import secrets
from collections.abc import AsyncIterable
from typing import Annotated

from access import Conversation, ThisTenant
from agent import support, without_cards
from fastapi import APIRouter, Cookie, Form, Header, HTTPException, Request, Response, UploadFile
from fastapi.sse import EventSourceResponse, ServerSentEvent
from pages import page

import headway

router = APIRouter(prefix="/{tenant_id}")

# All that a customer is shown. Tool results, costs and the reasons for a stop stay on this side.
SHOWN = {
    "message": ("text", "files", "message_id"),
    "text": ("request", "text"),
    "response": ("id", "outcome"),
    "question": ("text",),
    "progress": ("text",),
    "status": ("status",),
}
_MAX_PICTURE_BYTES = 5 << 20


@router.get("/")
def chat_page(tenant: ThisTenant, customer: Annotated[str | None, Cookie()] = None) -> Response:
    response = page("chat", tenant)
    response.set_cookie("customer", customer or secrets.token_hex(16), path=f"/{tenant.id}", httponly=True)
    return response


@router.post("/messages", status_code=202)
async def send(
    request: Request,
    tenant: ThisTenant,
    conversation: Conversation,
    message_id: Annotated[str, Form()],
    text: Annotated[str, Form(max_length=10_000)] = "",
    picture: UploadFile | None = None,
) -> None:
    """The page makes up the message id, so sending again is safe. The message may answer a question, or steer."""
    if picture and (picture.size or 0) > _MAX_PICTURE_BYTES:
        raise HTTPException(413, "That picture is over 5 MiB. Please send a smaller one.")
    files = [headway.File(await picture.read())] if picture and picture.size else []
    for file in files:
        if not file.media_type.startswith("image/"):
            raise HTTPException(400, "Only a picture can be attached.")
        request.state.shop.add_picture(conversation, hashlib.sha256(file.data).hexdigest(), file.media_type, file.data)
    turn = await request.state.headway.start(
        support,
        without_cards(text),  # The hook does this too, but Temporal keeps a turn's input as it was sent.
        conversation=conversation,
        message_id=message_id,
        files=files,
        context={"tenant": tenant.id},
        labels={"tenant": tenant.id},
        budget=tenant.budget,
        if_busy="steer",
    )
    request.state.shop.add_turn(conversation, turn.turn_id)


@router.get("/events", response_class=EventSourceResponse)
async def events(
    request: Request, conversation: Conversation, last_event_id: Annotated[int, Header(ge=0, lt=1 << 62)] = 0
) -> AsyncIterable[ServerSentEvent]:
    """Numbers rise through a whole conversation, so a browser that reconnects misses nothing and sees nothing twice."""
    after, ended = last_event_id, 0
    while True:  # Until the browser hangs up.
        if turn_id := request.state.shop.nth_turn(conversation, ended):
            turn = request.state.headway.turn(turn_id)
            had_ended = (await turn.status()).status.ended
            async for event in turn.events(after):
                after = event.number
                if fields := SHOWN.get(event.kind):
                    data = {name: event.data[name] for name in fields}
                    yield ServerSentEvent(id=str(after), data={"kind": event.kind, **data})
            if had_ended:
                ended += 1
                continue
        await asyncio.sleep(0.2)


@router.get("/pictures/{digest}")
def picture(request: Request, conversation: Conversation, digest: str) -> Response:
    if (found := request.state.shop.picture(conversation, digest)) is None:
        raise HTTPException(404)
    return Response(found["data"], media_type=found["media_type"])
