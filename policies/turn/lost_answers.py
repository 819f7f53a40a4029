"""Tells a failure from a lost answer: did the request surely never leave, or may it have been carried out?

This module goes by the names of exception classes, so that it needs none of the libraries that raise them.
"""

import re
import traceback
from collections.abc import Iterator

GATEWAY_STATUSES = {408, 499, 502, 503, 504, 520, 521, 522, 523, 524, 527}
_MAX_CAUSES = 50
_STATUS_FIELDS = ("status_code", "status", "http_status", "code")
_NO_NETWORK = ("tarfile", "shutil")

# These errors happen after the request was sent.
_SENT = re.compile(
    r"(Read|Write|SocketTimeout|ServerDisconnected|ClientPayload|RemoteProtocol|ChunkedEncoding)(Timeout)?(Error)?"
    r"|RemoteDisconnected|IncompleteRead(Error)?|BadStatusLine|ConnectionClosed(Error)?|TimeoutExpired"
    r"|GatewayTimeout|BadGateway|DeadlineExceeded|ResponseStreamingError"
)
_NEVER_SENT = re.compile(
    r"(Connect|Pool|ConnectionTimeout|ConnectionRefused|NewConnection|NameResolution|ClientConnector|EndpointConnection"
    r"|SSLCertVerification|SMTPConnect)(Timeout)?(Error)?|gaierror"
)
_CONNECTING = {"create_connection", "sock_connect", "_sock_connect_cb", "do_handshake"}
_TRANSFERRING = {"readinto", "recv_into", "recv", "read", "readline", "sendall", "send"}
# These errors can happen before or after the request was sent, and their causes tell which.
_AMBIGUOUS = re.compile(
    r"\w*Time[dD]?[oO]ut\w*|\w*Connection(Error|Lost|Reset\w*)|\w*Disconnected|SSLEOFError|NetworkError"
)
_DRIVERS = re.compile(r"OperationalError|InterfaceError|RpcError|\w*ConnectionDoesNotExistError")

_WORDS_OF_LOSS = re.compile(
    r"timed out|(read|write|request|socket|gateway|upstream)[ _-]?time-?out|timeout(error| of | exceeded| after )"
    r"|deadline.exceeded|bad gateway|(http|status|code|error)\W{1,4}(50[234]|52[0-4])\b|service unavailable"
    r"|connection (was |is )?(reset|aborted|closed|lost|broken)|lost connection|closed the connection|broken pipe"
    r"|terminating connection|server disconnected"
    r"|socket (hang up|closed)|econnreset|etimedout|remote end closed|eof detected",
    re.IGNORECASE,
)
_WORDS_OF_NO_CONTACT = re.compile(
    r"connect(ion)?[ _]?(timeout|timed out|refused|failed)|(failed|unable|could not|can't|cannot)( to)? connect"
    r"|econnrefused|connect etimedout|pool ?timeout|from (the )?pool",
    re.IGNORECASE,
)


def may_have_left(error: BaseException) -> bool:
    """Says whether the request may have reached the other side before the error."""
    chain = list(_with_causes(error))
    if any(_is_a(each, _SENT) or _was_in(each, _TRANSFERRING) or _status(each) in GATEWAY_STATUSES for each in chain):
        return True
    if any(_is_a(each, _NEVER_SENT) or _was_in(each, _CONNECTING) for each in chain):
        return False
    return any(_is_a(each, _AMBIGUOUS) or (_is_a(each, _DRIVERS) and tells_of_loss(words_of(each))) for each in chain)


def tells_of_loss(text: str) -> bool:
    """Says whether an error's text suggests a lost answer. It is for errors that come only as text, as MCP's do."""
    opening = text[:2000]
    if re.fullmatch(r"Error executing tool \S+", opening):  # The MCP SDK's words for a crash, whose cause it hides.
        return True
    return bool(_WORDS_OF_LOSS.search(opening)) and not _WORDS_OF_NO_CONTACT.search(opening)


def words_of(error: BaseException) -> str:
    """Gives an error's message, even if its `__str__` raises."""
    try:
        return str(error)
    except Exception:
        return "(its message cannot be shown)"


def _with_causes(error: BaseException) -> Iterator[BaseException]:
    """Yields the error and all that led to it.

    A context hidden by `from None` counts, since the answer is still lost.
    """
    errors = [error]
    for each in errors:
        yield each
        inner = [each.__cause__, each.__context__, *(each.exceptions if isinstance(each, BaseExceptionGroup) else ())]
        inner += [argument for argument in each.args if isinstance(argument, BaseException)]
        errors += [other for other in inner if other is not None and other not in errors][: _MAX_CAUSES - len(errors)]


def _is_a(error: BaseException, names: re.Pattern[str]) -> bool:
    return any(names.fullmatch(kind.__name__) and kind.__module__ not in _NO_NETWORK for kind in type(error).__mro__)


def _was_in(error: BaseException, functions: set[str]) -> bool:
    """Says whether the error is a network error that was raised in one of these socket functions."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    is_of_a_socket = isinstance(error, TimeoutError | ConnectionError) or functions is _CONNECTING
    return isinstance(error, OSError) and is_of_a_socket and bool(frames) and frames[-1].f_code.co_name in functions


def _status(error: BaseException) -> object:
    try:
        response = getattr(error, "response", None)
        candidates = [getattr(holder, name, None) for holder in (error, response) for name in _STATUS_FIELDS]
    except Exception:  # A library's property may raise anything, and then the error has no usable status.
        return None
    if isinstance(response, dict):
        candidates.append(response.get("ResponseMetadata", {}).get("HTTPStatusCode"))
    return next((value for value in candidates if isinstance(value, int)), None)
