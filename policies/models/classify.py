"""Puts a provider's error into a class: by its fields first, then its phrases, then its status."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from typing import Any

from headway._types.failure import ErrorClass, Failure, Feature
from headway._types.text import preview
from headway.policies.models.hints import retry_hint

_MAX_FIELDS = 200
_MAX_CHARS = 8000
_CODE_FIELDS = {"code", "type", "status", "reason", "error_code", "error_type", "status_code", "quotaId"}
_TEXT_FIELDS = {"", "message", "Message", "error", "detail", "msg", "raw", "title"}
# These quote the prompt or the model, so words in them prove nothing.
_ECHO_FIELDS = {"failed_generation", "flagged_input", "input", "choices", "param", "loc"}

# Responses gives these inside a stream too, where there is no status. Their messages need not say what is refused.
_ONE_PART_IS_BAD = (
    r"^(invalid|empty|unsupported|failed_to_download)_(base64_)?image|^image_(too|file|parse|content)|encrypted_content"
)

# Codes that mean one thing, whatever the status.
_FIELDS = {
    ErrorClass.CONTEXT_OVERFLOW: r"context_(length|window|size)|request_too_large|string_above_max|max_prompt",
    ErrorClass.CONTENT_POLICY: r"content_?(filter|policy)|responsibleai|moderation|^safety$|prohibited|invalid_prompt"
    r"|_policy($|_violation)|guardrail|data_?inspection",
    ErrorClass.QUOTA: r"insufficient_(quota|balance|credit|funds)|spend_limit|billing|budget_exceeded|perday",
    ErrorClass.AUTH: r"api_key_(invalid|expired)|invalid_api_key|authentication|unauthenticated|account_deactivated",
    ErrorClass.MODEL_UNAVAILABLE: r"(model|deployment)_?(not_?(found|available|supported)|decommissioned|deprecated)",
    ErrorClass.OVERLOADED: r"overloaded|capacity",
    ErrorClass.RATE_LIMIT: r"perminute",
    ErrorClass.BAD_REQUEST: _ONE_PART_IS_BAD,
    ErrorClass.TRANSIENT: r"tool_use_failed|json_validate_failed|output_parse_failed",  # Sampling again may fix it.
}

# In order. Throttles come early, since they like to mention billing and the prompt's length as well.
_PHRASES = (
    (ErrorClass.TRANSIENT, r"context (deadline exceeded|cancell?ed)"),  # Go's words for a time-out.
    (  # These go on to quote a tool's name, which may be any word.
        ErrorClass.BAD_REQUEST,
        r"(invalid|bad) (json )?(schema|name|parameters) (for|of|in) (the )?(function|tool)|^\W{0,9}tools[.\[]\d",
    ),
    (ErrorClass.BAD_REQUEST, r"at most \d{1,9} (completion|output) tokens"),
    (ErrorClass.CONTEXT_OVERFLOW, r"request (entity |body )?(is )?too large"),
    (ErrorClass.QUOTA, r"rate limit exceeded: \S{0,80}per-day"),
    (
        ErrorClass.RATE_LIMIT,
        r"rate.?limit(ed| reached| (is |has been )?exceeded)|exceed\w{0,12} .{0,40}rate limit|too many requests"
        r"|(tokens|req(uests)?|queries)( per | ?/ ?)(min|sec)|in-flight|\bthrottl|too many concurrent|concurrency limit"
        r"|too many tokens, please wait|\b(tpm|rpm)\b",
    ),
    (
        ErrorClass.CONTEXT_OVERFLOW,
        r"(maximum|max|available) (context|prompt|input) (length|size|window|tokens)|too many (input )?tokens"
        r"|(prompt|input|conversation|messages?) (is |are |was )?too (long|large)|context (length|window|size) exceeded"
        r"|(exceed|(greater|longer|larger) than|overflow)\w{0,12} .{0,40}(context|maximum model length|max_model_len)"
        r"|(input|prompt) (token count|tokens|length).{0,40}exceed|reduce the length of the (messages|prompt)"
        r"|max_tokens must be at least 1, got -|no user query found|(inputs?"
        r"|prompt)\W{1,3}(tokens )?.{0,40}must (be|have) (<|less|at most)"
        r"|(tokens?|context|sequence)( length| count| limit| window)?( \S{1,20}){0,3} (exceed|too (long|large)"
        r"|is (longer|greater))"
        r"|(exceed\w{0,3}|over|beyond) (\S{1,20} ){0,4}(token limit|(sequence|input|prompt) length|max_seq_len)"
        r"|(not|n't|cannot) fit .{0,40}(context|window)|range of input length|context (window |size "
        r"|length )?(is )?(full|overflow)"
        r"|too large for model|too much text|\d tokens,? but (\S{1,40} ){0,4}(supports|allows|accepts|limit|max)",
    ),
    (
        ErrorClass.QUOTA,
        r"credit (balance|limit)|insufficient (balance|credits?|funds|quota)|(more|available|out of|no) credits"
        r"|exceeded your (current|monthly) quota|budget (has been |is )?exceeded"
        r"|(spend(ing)?|usage|billing hard) limit"
        r"|balance is (too low|insufficient)|payment required|key limit"
        r"|\b(top[ -]?up|recharge|arrear(s|age)|overdue|past due|unpaid)\b"
        r"|(credits?|balance|funds|budget|allowance|trial)( \S{1,20}){0,3} (exhausted|depleted|used up|run out"
        r"|expired|ended|reached)"
        r"|(exhausted|depleted|used (up|all)|run out of|not enough|reached|exceeded)( \S{1,20}){0,4} (credits?|balance"
        r"|funds|budget|allowance)"
        r"|(monthly|daily|weekly|total|free.tier)( \S{1,20}){0,2} (limit|quota|cap)|billing (is )?(not|disabled"
        r"|inactive)|payment method",
    ),
    (
        ErrorClass.CONTENT_POLICY,
        r"content (management |filtering )?(policy|filter)|content exists risk|(was|been|is) flagged"
        r"|safety (system|filter|settings)|usage polic|inappropriate content",
    ),
    (
        ErrorClass.AUTH,
        r"(invalid|incorrect|missing|expired|revoked|no) (x-)?(api.?key|auth\w{0,12} (token|credentials))"
        r"|(api.?|provided |supplied |your )key (is |was |has )?(not valid|invalid|missing|expired|revoked)"
        r"|(organization|account) (has been|is) (disabled|suspended|deactivated)|authenticat\w{0,3} (failed"
        r"|fails|error|required)"
        r"|(api.?key|(access|security|bearer|auth\w{0,10}|api) token|credentials?|subscription key)( \S{1,40}){0,6} "
        r"(invalid|incorrect|not (valid|found|recogni[sz]ed)|expired|revoked|disabled|malformed|wrong|leaked"
        r"|blocked|does not exist)"
        r"|(invalid|incorrect|wrong|bad|malformed|unknown|expired|unrecogni[sz]ed|provide an?)( \S{1,20}){0,2} "
        r"(api.?key|(access|bearer|api) token|credentials?|subscription key)|could not authenticate|not authenticated",
    ),
    (ErrorClass.OVERLOADED, r"(not |un)available (right now|at the moment)|temporarily (not |un)available"),
    (
        ErrorClass.MODEL_UNAVAILABLE,
        r"\b(model|deployment)\b( \S{1,200}+){0,4} "
        r"(does not exist|(is |was )?not (found|available)|has been (decomm|retired))"
        r"|(unknown|invalid|no such|not a valid) model|access to (the |this )?model|no endpoints found"
        r"|model identifier is invalid|with on-demand throughput is"
        r"|requires more system memory|no models? (is |are )?loaded"
        r"|\bmodel\b( \S{1,200}+){0,4} (has been|is|was) (deprecated|shut down|removed|no longer|not (enabled|allowed))"
        r"|not (allowed|authori[sz]ed|permitted) to (use|access|invoke) (the |this )?model",
    ),
    (
        ErrorClass.OVERLOADED,
        r"overloaded|high (demand|load|traffic)|(at|over|no) capacity|capacity exceeded|(is|too) busy|loading model",
    ),
    (ErrorClass.TRANSIENT, r"enable javascript|just a moment"),
)

# Codes that are no better than a status. They stand in for one inside a 200.
_VAGUE_FIELDS = {
    ErrorClass.RATE_LIMIT: r"rate_?limit|resource_exhausted|too_many_requests",
    ErrorClass.AUTH: r"permission",
    ErrorClass.MODEL_UNAVAILABLE: r"not_found",
    ErrorClass.BAD_REQUEST: r"invalid_request|invalid_argument|bad_?request",
}

_STATUSES = {
    401: ErrorClass.AUTH,
    402: ErrorClass.QUOTA,
    403: ErrorClass.AUTH,
    404: ErrorClass.MODEL_UNAVAILABLE,
    408: ErrorClass.TRANSIENT,
    409: ErrorClass.TRANSIENT,
    410: ErrorClass.MODEL_UNAVAILABLE,
    413: ErrorClass.CONTEXT_OVERFLOW,
    424: ErrorClass.TRANSIENT,
    425: ErrorClass.TRANSIENT,
    429: ErrorClass.RATE_LIMIT,
    498: ErrorClass.OVERLOADED,
    499: ErrorClass.TRANSIENT,
    503: ErrorClass.OVERLOADED,
    529: ErrorClass.OVERLOADED,
}

_FEATURES: dict[Feature, str] = {
    "long_output": r"max_?(output_?|completion_)?tokens|(output|completion|maximum) tokens",
    "schema": r"response_format|json_schema|text\.format|output_config|structured output|output format|mime type"
    r"|\bgrammar\b|schema is too|response_?json_?schema|outputconfig",
    "pdf": r"pdf|\bfile(_data)?\b|input_file|\bdocuments?\b|text or image_url|multi.?modal|must be a string",
    "image": r"image|\bvision\b|multi.?modal|must be a string",
}
_CANNOT = re.compile(r"not support|unsupported|only support|n't support|missing data required|not a multi|no endpoints")
_SHORT_WAIT_SECONDS = 120
_ONE_MODELS_QUOTA = re.compile(r"permodel|model:|free-models|can only afford|for (this )?model")
_WINDOW = re.compile(
    r"context (?:length|window|size) (?:is |of |\()(?:only )?(\d{3,9})|> (\d{3,9})|(\d{3,9}) maximum context"
    r"|n_ctx\W+(\d{3,9})|tokens allowed \((\d{3,9})|limit (\d{3,9}), requested"
)


def classify(status: int, headers: Mapping[str, str], body: str, now: float) -> Failure:
    """`body` is a response's text, or the data of an error inside a stream."""
    fields = list(islice(_fields("", body), _MAX_FIELDS))
    codes = [value[:200].lower() for name, value in fields if name in _CODE_FIELDS]
    message = " ".join(dict.fromkeys(value for name, value in fields if name in _TEXT_FIELDS))[:_MAX_CHARS]
    everything = " ".join(f"{name} {value}" for name, value in fields)[: 4 * _MAX_CHARS].lower()
    if status < 300:
        status = next((int(code) for code in codes if re.fullmatch(r"[45]\d\d", code)), status)

    by_wording = _by_field(_FIELDS, codes) or _by_phrase(message.lower())
    if status == 429 and by_wording is ErrorClass.CONTEXT_OVERFLOW and "too large" not in message.lower():
        by_wording = None  # A throttle's words about tokens.
    limits = {name.lower(): value for name, value in [*fields, *headers.items()]}  # OpenRouter nests its headers.
    hint = retry_hint(limits, everything, now)
    in_words = retry_hint({}, message.lower(), now)
    if status == 429 and by_wording is ErrorClass.QUOTA and in_words and in_words <= _SHORT_WAIT_SECONDS:
        by_wording = _by_field(_FIELDS, codes)  # No account fills up again so soon.
    error_class = by_wording or _by_status(status, codes)
    window = _WINDOW.search(everything) if error_class is ErrorClass.CONTEXT_OVERFLOW else None
    part_codes = "".join(f"({code}) " for code in dict.fromkeys(codes) if re.search(_ONE_PART_IS_BAD, code))
    words = re.sub("<[^<>]*>", " ", message).strip() or " ".join(codes)
    return Failure(
        error_class=error_class,
        message=preview(f"HTTP {status}: {part_codes}{words}", 300),
        retry_after_s=hint,
        window=int(next(filter(None, window.groups()))) if window else None,
        own=any(re.search(_FIELDS[ErrorClass.TRANSIENT], code) for code in codes),
        whole_key=(error_class is ErrorClass.AUTH and (status == 401 or bool(by_wording)))
        or (error_class is ErrorClass.QUOTA and not _ONE_MODELS_QUOTA.search(everything)),
    )


def refused_feature(failure: Failure, used: Collection[Feature]) -> Feature | None:
    """What a model has turned a request down for, that the request can do without."""
    # Local servers refuse with a 500, and OpenRouter with a 404. But such an error may also only mention a file.
    disguised = failure.error_class in (ErrorClass.MODEL_UNAVAILABLE, ErrorClass.TRANSIENT)
    if not (failure.error_class is ErrorClass.BAD_REQUEST or (disguised and _CANNOT.search(failure.message.lower()))):
        return None
    named = (feature for feature, words in _FEATURES.items() if re.search(words, failure.message, re.IGNORECASE))
    return next((feature for feature in named if feature in used), None) if failure.message.startswith("HTTP") else None


def _by_field(table: Mapping[ErrorClass, str], codes: list[str]) -> ErrorClass | None:
    return next((found for found, pattern in table.items() if any(re.search(pattern, code) for code in codes)), None)


def _by_phrase(message: str) -> ErrorClass | None:
    return next((found for found, pattern in _PHRASES if re.search(pattern, message)), None)


def _by_status(status: int, codes: list[str]) -> ErrorClass:
    if status in _STATUSES:
        return _STATUSES[status]
    if status >= 500:
        return ErrorClass.TRANSIENT
    return _by_field(_VAGUE_FIELDS, codes) or (ErrorClass.BAD_REQUEST if status >= 300 else ErrorClass.TRANSIENT)


def _fields(name: str, value: Any, depth: int = 0) -> Iterator[tuple[str, str]]:
    """Every leaf with its name, through arrays and through JSON inside strings."""
    if depth > 12 or name in _ECHO_FIELDS or value is None:
        return
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _fields(key, inner, depth + 1)
    elif isinstance(value, list):
        for inner in value[:20]:
            yield from _fields(name, inner, depth + 1)
    elif isinstance(value, str) and (nested := _json_in(value)) is not None:
        yield from _fields(name, nested, depth + 1)
    else:
        yield name, str(value)[:4000]


def _json_in(text: str) -> Any:
    try:
        return json.loads(text) if text.lstrip().startswith(("{", "[")) else None
    except (ValueError, RecursionError):
        return None
