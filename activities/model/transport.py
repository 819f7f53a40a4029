"""Sends one request to one provider, and reads its stream. It never retries."""

import asyncio
import json
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import astuple, dataclass, field, replace
from typing import Literal

import httpx
from pydantic_core import to_json

from headway._setup.config import expanded
from headway._setup.endpoint import Endpoint
from headway._setup.providers import Cloud
from headway._types.completion import Citation, Completion, RawCall, Tokens
from headway._types.errors import describe_error
from headway._types.failure import ErrorClass, Failure
from headway._types.operations import Degenerated
from headway._types.prompt import Prompt
from headway._types.text import preview
from headway.activities.model.connections import Connections
from headway.activities.model.credentials import CloudCredentials
from headway.activities.model.credentials.login import Login, NoCredentials, Outgoing, RenewalFailed
from headway.activities.model.deadline import Deadline
from headway.activities.model.dialects import dialect_of
from headway.activities.model.dialects.reading import Piece, Reader, StreamError
from headway.activities.model.dialects.sse import Event
from headway.policies.detector.repetition import Watch
from headway.policies.models.classify import classify
from headway.policies.models.hints import Bucket, buckets
from headway.policies.redaction import without_keys, without_secrets
from headway.policies.turn.limits import MAX_CALLS_IN_A_STEP

MAX_REPLY_CHARS = 4 << 20
_MAX_STREAM_BYTES = 256 << 20
_SLICE_CHARS = 10_000
_PART_BYTES = 1 << 20
_MAX_ERROR_BYTES = 256 << 10
_FIRST_TOKEN_SECONDS = {"hosted": 600, "local": 900}
_SILENT_THINKING_SECONDS = 1800
_UNSHOWN_SECONDS = 600
_TRAILER_SECONDS = 5  # For the usage, and any error, that follow the finish reason.

OnText = Callable[[Literal["reasoning", "text"], str], None]


@dataclass
class ProviderResponse:
    """Filled in as the stream is read, so that a cancelled request can still be accounted for."""

    result: Completion | Failure | Degenerated = field(
        default_factory=lambda: Failure(error_class=ErrorClass.TRANSIENT, message="the request was interrupted")
    )
    tokens: Tokens = field(default_factory=Tokens)
    finish_reason: str | None = None
    chars: int = 0
    prefix: str = ""
    begun: bool = False
    labels: dict[str, str] = field(default_factory=dict)
    buckets: Sequence[Bucket] = ()
    citations: tuple[Citation, ...] = ()


class Providers:
    def __init__(self, secrets: Callable[[], Sequence[str]]) -> None:
        self._secrets = secrets
        self.credentials = CloudCredentials()
        self._connections = Connections()
        self._slots: dict[str, asyncio.Semaphore] = {}

    async def close(self) -> None:
        await self._connections.close()

    def slot(self, endpoint: Endpoint) -> AbstractAsyncContextManager[object]:
        """Holds one of the provider's `max_concurrent` slots, if it has such a limit."""
        cap = endpoint.provider.max_concurrent
        if not cap:
            return nullcontext()
        return self._slots.setdefault(endpoint.provider_name, asyncio.Semaphore(cap))

    async def send(
        self,
        endpoint: Endpoint,
        prompt: Prompt,
        repeated_chars: int,
        response: ProviderResponse,
        on_text: OnText | None = None,
        on_files_sent: Callable[[], None] = lambda: None,
    ) -> None:
        """Fills in `response`. It empties the prompt's file data, so that no copy stays while the reply streams."""
        reader = dialect_of(endpoint).StreamReader()
        listener = _Listener(reader, repeated_chars, response, on_text)
        try:
            result = await self._stream(endpoint, prompt, listener, on_files_sent)
        except TimeoutError:
            setting = listener.deadline.setting if listener.deadline else "request_seconds"
            message = f"timed out waiting for content; if the model needs longer, raise the provider's {setting}"
            silent = Failure(error_class=ErrorClass.TRANSIENT, message=message)
            result = reader.completion() if reader.finish_reason else silent
        except NoCredentials as error:  # Another worker may have some, so this opens no breaker.
            result = Failure(error_class=ErrorClass.AUTH, message=preview(self._redacted(str(error)), 600), own=True)
        except RenewalFailed as error:
            result = Failure(error_class=ErrorClass.TRANSIENT, message=preview(self._redacted(str(error)), 300))
        except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError) as error:
            cause = str(error) if isinstance(error, ValueError) else describe_error(error)
            is_complete = reader.finish_reason and isinstance(error, httpx.TransportError | OSError)
            broken = Failure(error_class=ErrorClass.TRANSIENT, message=preview(self._redacted(cause), 300))
            result = reader.completion() if is_complete else broken
        finally:
            response.tokens = reader.tokens
            response.labels = reader.labels
            keys = self._secrets()
            response.citations = tuple(
                Citation(*(without_keys(part, keys) for part in astuple(each))) for each in reader.citations
            )
            response.finish_reason = reader.finish_reason and preview(reader.finish_reason)
        response.result = self._without_keys(result)

    async def _stream(
        self, endpoint: Endpoint, prompt: Prompt, listener: "_Listener", on_files_sent: Callable[[], None]
    ) -> Completion | Failure | Degenerated:
        provider = endpoint.provider
        has_files = bool(prompt.data)
        if has_files:
            content, prefix = await asyncio.to_thread(_encoded, prompt, endpoint)
        else:
            content, prefix = _encoded(prompt, endpoint)
        listener.response.prefix = prefix
        url = dialect_of(endpoint).url(endpoint)
        headers = _headers(endpoint)
        cloud = endpoint.auth
        earlier_login = None
        if cloud:
            outgoing = Outgoing(url, dict(headers), content, endpoint.aws_region)
            authorization, earlier_login = await self.credentials.headers_for(cloud, outgoing)
            headers.update(authorization)
            del outgoing
        headers["content-length"] = str(len(content))
        body = _in_parts(content, on_files_sent) if has_files else content
        del content
        prompt.data.clear()
        first_token = (
            provider.first_token_seconds or _FIRST_TOKEN_SECONDS["local" if endpoint.is_self_hosted else "hosted"]
        )
        async with self._connections.to(provider) as client, asyncio.timeout(None) as timeout:
            deadline = Deadline(timeout, provider.request_seconds)
            listener.deadline = deadline
            deadline.allow(first_token, "first_token_seconds")
            http = await client.send(client.build_request("POST", url, headers=headers, content=body), stream=True)
            try:
                listener.response.buckets = buckets(dict(http.headers), time.time())
                if http.status_code >= 300:
                    raise StreamError(await _error_text(http))
                async for event in _events(http, listener.reader):
                    progressed, verdict = await listener.hear(event)
                    if verdict:
                        return verdict
                    if progressed:  # Keep-alive bytes do not count.
                        listener.response.begun = True
                        deadline.allow(_seconds_for_next_event(listener.reader, endpoint), "idle_seconds")
            except StreamError as error:
                text = without_keys(str(error), self._secrets())
                failure = classify(http.status_code, dict(http.headers), text, time.time())
                message = " ".join(filter(None, [without_secrets(failure.message), listener.reader.advice_on(text)]))
                failure = failure.but(message=message)
                return (
                    self._after_a_refused_token(cloud, earlier_login, failure)
                    if cloud and failure.whole_key
                    else failure
                )
            finally:
                await http.aclose()
        return listener.reader.completion()

    def _after_a_refused_token(self, cloud: Cloud, earlier_login: Login | None, failure: Failure) -> Failure:
        """A token can expire early, or be revoked. So a refusal is final only if the token had just been got."""
        if failure.error_class is not ErrorClass.AUTH:
            return failure
        self.credentials.forget(cloud, earlier_login)
        return failure.but(error_class=ErrorClass.TRANSIENT, whole_key=False, own=True) if earlier_login else failure

    def _redacted(self, text: str) -> str:
        return without_secrets(without_keys(text, self._secrets()))

    def _without_keys(self, result: Completion | Failure | Degenerated) -> Completion | Failure | Degenerated:
        keys = self._secrets()
        if isinstance(result, Degenerated):
            return result.but(excerpt=preview(self._redacted(result.excerpt), 80))
        if isinstance(result, Failure):
            return result.but(message=without_keys(result.message, keys))
        native = result.native and json.dumps(result.native.items)
        # Masking would break the native reply's signature, so one that holds a key is dropped.
        is_clean = native and without_keys(native, keys) == native
        return replace(
            result,
            text=without_keys(result.text, keys),
            thoughts=without_keys(result.thoughts, keys),
            calls=tuple(_without_keys_in(call, keys) for call in result.calls),
            native=result.native if is_clean else None,
            reasoning=json.loads(without_keys(json.dumps(result.reasoning), keys)),
        )


class _Listener:
    """Follows a reply as it grows, and says when to hang up."""

    def __init__(self, reader: Reader, repeated_chars: int, response: ProviderResponse, on_text: OnText | None) -> None:
        self.reader = reader
        self.response = response
        self.deadline: Deadline | None = None
        self._on_text = on_text
        self._watches: dict[tuple[str, int], Watch] = defaultdict(lambda: Watch(repeated_chars))

    async def hear(self, event: Event) -> tuple[bool, Failure | Degenerated | None]:
        """Reads one event. Gives whether the reply made progress, and the reason to hang up, if there is one."""
        before = self.reader.finish_reason, self.reader.done, self.reader.signs_of_life
        pieces = self.reader.read(event)
        for piece in pieces:
            if verdict := await self._objection(piece):
                return True, verdict
            if self._on_text and (piece.channel == "text" or piece.channel == "reasoning"):
                self._on_text(piece.channel, piece.text)
        return bool(pieces) or before != (self.reader.finish_reason, self.reader.done, self.reader.signs_of_life), None

    async def _objection(self, piece: Piece) -> Failure | Degenerated | None:
        """Gives the reason to hang up, if the reply repeats itself or has grown too large."""
        self.response.chars += len(piece.text)
        for at in range(0, min(len(piece.text), MAX_REPLY_CHARS), _SLICE_CHARS):
            if at:
                # Lets other tasks run, since a server that does not stream sends one huge piece.
                await asyncio.sleep(0)
            if passage := self._watches[piece.channel, piece.call].feed(piece.text[at : at + _SLICE_CHARS]):
                return Degenerated(where=piece.channel, excerpt=passage)
        if self.response.chars > MAX_REPLY_CHARS or len(self.reader.calls) > MAX_CALLS_IN_A_STEP:
            message = f"the reply is over the limit of {MAX_REPLY_CHARS:,} characters or {MAX_CALLS_IN_A_STEP} calls"
            return Failure(error_class=ErrorClass.BAD_REQUEST, message=message)
        return None


def _without_keys_in(call: RawCall, keys: Sequence[str]) -> RawCall:
    arguments = without_keys(call.arguments, keys)
    return replace(call, arguments=arguments, masked=arguments != call.arguments)


def _seconds_for_next_event(reader: Reader, endpoint: Endpoint) -> float:
    if reader.finish_reason or reader.done:
        return 0.1 if reader.done else _TRAILER_SECONDS
    if reader.may_be_silent:
        return max(endpoint.idle_seconds, _SILENT_THINKING_SECONDS)
    is_set = "idle_seconds" in endpoint.provider.model_fields_set
    return endpoint.idle_seconds if is_set or reader.SHOWS_PROGRESS else max(endpoint.idle_seconds, _UNSHOWN_SECONDS)


def _encoded(prompt: Prompt, endpoint: Endpoint) -> tuple[bytes, str]:
    rendered = dialect_of(endpoint).render(prompt, endpoint)
    return to_json(rendered.body), rendered.prefix


async def _in_parts(content: bytes, on_sent: Callable[[], None]) -> AsyncIterator[bytes]:
    """Streams the request's body. Given plain bytes, httpx would keep them for as long as the response is open."""
    for start in range(0, len(content), _PART_BYTES):
        yield content[start : start + _PART_BYTES]
    on_sent()


def _headers(endpoint: Endpoint) -> httpx.Headers:
    """Gives a request's headers, apart from those that a cloud's credentials add."""
    key = endpoint.api_key
    header = endpoint.provider.api_key_header
    own_header = {header: key} if header and not endpoint.auth else {}
    headers = httpx.Headers(dialect_of(endpoint).headers(endpoint, "" if own_header else key) | own_header)
    headers.update({"content-type": "application/json", **expanded(endpoint.model.headers)})
    return headers


async def _events(http: httpx.Response, reader: Reader) -> AsyncIterator[Event]:
    splitter = reader.splitter(http.headers.get("content-type", ""))
    received = 0
    async for chunk in http.aiter_bytes():
        received += len(chunk)
        if received > _MAX_STREAM_BYTES:
            raise ValueError(f"the stream is over the limit of {_MAX_STREAM_BYTES >> 20} MiB")
        for event in splitter.feed(chunk):
            yield event
    for event in splitter.close():
        yield event


async def _error_text(http: httpx.Response) -> str:
    body = bytearray()
    async for chunk in http.aiter_bytes():
        body += chunk
        if len(body) > _MAX_ERROR_BYTES:
            break
    return body.decode(errors="replace")
