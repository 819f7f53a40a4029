"""A user's message, checked, whichever protocol has brought it."""

import base64
import re
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import quote

from fastapi import HTTPException
from pydantic import AfterValidator, BaseModel, Field

import headway
from headway.serve._access import Caller
from headway.serve._errors import as_the_callers_mistake
from headway.types import Id

MAX_CHARS = 100_000
_MAX_FILES = 20
_MAX_FILE_BYTES = 20 << 20  # Together.


def _within_the_limit(text: str) -> str:
    if len(text) > MAX_CHARS:
        raise ValueError(f"it has {len(text):,} characters, over the limit of {MAX_CHARS:,}")
    return text


Text = Annotated[str, AfterValidator(_within_the_limit), Field(json_schema_extra={"maxLength": MAX_CHARS})]


class Attachment(BaseModel):
    """A PNG, JPEG, GIF, WebP or PDF. Its bytes decide its type."""

    name: str = Field(default="", max_length=255)
    media_type: str = Field(default="", max_length=255)
    data: str | None = Field(default=None, description="The bytes, as base64.")
    digest: str | None = Field(
        default=None, max_length=64, description="In place of `data`: a file that the conversation has."
    )


class _Checked(BaseModel):
    message_id: Id | None
    message: Text
    files: Sequence[Attachment] = Field(max_length=_MAX_FILES)


@dataclass(frozen=True)
class Message:
    id: str
    text: str
    files: Sequence[headway.File] = ()


async def read(
    caller: Caller, conversation_id: str | None, message_id: str | None, text: str, attachments: Sequence[Attachment]
) -> Message:
    with as_the_callers_mistake():
        _Checked(message_id=message_id, message=text, files=attachments)
    text = await caller.checked(text)
    if not (text.strip() or attachments):
        raise HTTPException(422, "The message is empty.")
    files = await files_of(caller, conversation_id, attachments)
    return Message(message_id or f"message-{uuid.uuid4().hex}", text, files)


async def files_of(
    caller: Caller, conversation_id: str | None, attachments: Sequence[Attachment]
) -> list[headway.File]:
    files: list[headway.File] = []
    for attachment in attachments:
        if attachment.digest and conversation_id:
            data = await caller.client.file(conversation_id, attachment.digest, owner=caller.owner)
        else:
            data = _decoded(attachment)
        with as_the_callers_mistake():
            files.append(headway.File(data, attachment.media_type, attachment.name))
        if sum(len(file.data) for file in files) > _MAX_FILE_BYTES:
            raise HTTPException(413, f"The files are over the limit of {_MAX_FILE_BYTES >> 20} MiB together.")
    return files


def at_url(url: str, media_type: str, name: str) -> Attachment:
    """The server fetches nothing, so the URL must hold the bytes, or be one that `url_of` gave."""
    if url.startswith("data:"):
        return Attachment(data=url.partition(",")[2], media_type=media_type[:255], name=name[:255])
    if found := re.search("/files/([0-9a-f]{64})$", url[-100:]):
        return Attachment(digest=found[1], name=name[:255])
    raise HTTPException(422, "Send a file's bytes, as a data: URL. The server fetches nothing from other addresses.")


def url_of(caller: Caller, conversation_id: str, digest: str) -> str:
    return f"{caller.root}/api/conversations/{quote(conversation_id, safe='')}/files/{digest}"


def _decoded(attachment: Attachment) -> bytes:
    try:
        return base64.b64decode("".join((attachment.data or "").split()), validate=True)
    except ValueError:
        raise HTTPException(422, f"The data of the file {attachment.name} is not base64.") from None
