"""Error classes and retry hints. These cases are the project's own; the shared file is run too where it is present."""

import json

import pytest

from headway._types.failure import Failure
from headway.activities.model.dialects import anthropic, openai
from headway.activities.model.dialects.reading import StreamError
from headway.activities.model.dialects.sse import Splitter
from headway.policies.models.classify import classify
from headway.policies.models.hints import retry_hint
from tests.rig import SHARED

ERRORS = SHARED / "providers" / "errors.jsonl"
NOW = 1_800_000_000  # 2027-01-15 08:00:00 UTC


def body(message, **fields):
    return json.dumps({"error": {"message": message, **fields}})


@pytest.mark.parametrize(
    ("status", "text", "expected"),
    [
        (429, body("Slow down", code="insufficient_quota"), "quota"),
        (429, body("Too many requests; see the billing page to raise your spending limit"), "rate_limit"),
        (429, body("You exceeded your current quota", details=[{"quotaId": "TokensPerMinute"}]), "rate_limit"),
        (429, body("The engine is overloaded"), "overloaded"),
        (400, body("Insufficient balance on this account"), "quota"),
        (400, body("The API key has expired"), "auth"),
        (400, json.dumps([{"error": {"details": [{"reason": "API_KEY_INVALID"}]}}]), "auth"),
        (403, body("This project does not have access to model big-1"), "model_unavailable"),
        (400, body("The model big-0 has been retired"), "model_unavailable"),
        (500, body("The input token count (9000) exceeds the maximum of 8192"), "context_overflow"),
        (
            400,
            body("Prompt contains 40000 tokens, too large for model with 32768 maximum context length"),
            "context_overflow",
        ),
        (400, body("Upstream said no", metadata={"raw": body("input is too long")}), "context_overflow"),
        (403, json.dumps({"error": "Your prompt was flagged"}), "content_policy"),
        (400, body("Malformed call", failed_generation="rate limit exceeded, invalid api key"), "bad_request"),
        (422, json.dumps({"message": {"detail": [{"msg": "Extra field", "input": "overloaded"}]}}), "bad_request"),
        (200, body("Something broke", code=502), "transient"),
        (200, body("No", type="rate_limit_error"), "rate_limit"),
        (504, "<html><h1>Gateway Time-out</h1></html>", "transient"),
        (503, "", "overloaded"),
        (422, body("Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096"), "context_overflow"),
        (403, body("Your request has more tokens than fit: it does not fit in the context"), "context_overflow"),
        (500, body("Sequence length 9000 exceeds what the engine was built for"), "context_overflow"),
        (403, body("Key limit exceeded (total limit). Manage it in your settings"), "quota"),
        (400, body("Your prepaid credits are depleted"), "quota"),
        (400, body("The security token included in the request is invalid"), "auth"),
        (400, body("Please provide a valid API key"), "auth"),
        (429, body("Too many tokens, please wait before trying again"), "rate_limit"),
        (429, body("Token limit exceeded for this minute"), "rate_limit"),
        (400, body("max_tokens: 64000 > 8192, which is the maximum allowed number of output tokens"), "bad_request"),
        (400, body("Invalid JSON: unexpected token at position 4"), "bad_request"),
        (500, body("Post http://upstream: context deadline exceeded"), "transient"),
        (400, body("Invalid schema for function 'overdue': array schema missing items"), "bad_request"),
        (400, body("Duplicate function names: list_overdue_invoices, top_up, set_throttle"), "bad_request"),
        (429, body("Usage limit reached, try again in 2 seconds"), "rate_limit"),
        (429, body("Usage limit reached, try again in 5 hours"), "quota"),
        (429, body("You may send 5 req/min. Add a payment method to increase it"), "rate_limit"),
        (400, body("max_tokens is too large. This model supports at most 16384 completion tokens"), "bad_request"),
        (400, body("This request has 140000 tokens but the model only supports 131072"), "context_overflow"),
        (400, body("The provided key is not valid"), "auth"),
        (403, body("This team has used all of its prepaid credit"), "quota"),
        (503, body("The model is not available right now. Please try again shortly"), "overloaded"),
        (400, "[" * 100_000, "bad_request"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_the_class_follows_fields_then_phrases_then_status(status, text, expected):
    assert classify(status, {}, text, NOW).error_class == expected


@pytest.mark.parametrize(
    ("headers", "text", "seconds"),
    [
        ({"retry-after": "3", "retry-after-ms": "250"}, "try again in 9s", 0.25),
        ({"retry-after": "1.5"}, "", 1.5),
        ({"retry-after": "Fri, 15 Jan 2027 08:01:00 GMT"}, "", 60),
        ({"retry-after": "Fri, 15 Jan 2027 08:01:00 GMT", "date": "Fri, 15 Jan 2027 08:00:50 GMT"}, "", 10),
        (
            {"x-ratelimit-reset-tokens": "2m0s", "x-ratelimit-remaining-tokens": "5", "x-ratelimit-reset-x": "174ms"},
            "",
            0.174,
        ),
        ({"x-ratelimit-reset": f"{NOW + 7}000"}, "", 7),
        ({"x-ratelimit-reset-tokens": "0", "retry-after": "nan"}, "", None),
        ({"retry-after": "-1"}, "Please retry after 2 minutes.", 120),
        ({}, "Try again in 1h2m3.5s.", 3723.5),
        ({}, "Try again later, in some of 3 ways", None),
    ],
)
def test_a_hint_is_read_in_every_form(headers, text, seconds):
    assert retry_hint(headers, text, NOW) == seconds


def test_only_an_account_wide_failure_covers_the_whole_key():
    failures = [
        (401, ""),
        (402, ""),
        (429, body("Quota", details=[{"quotaId": "PerDayPerModel"}])),
        (429, ""),
        (404, ""),
    ]
    assert [classify(status, {}, text, NOW).whole_key for status, text in failures] == [True, True, False, False, False]


def read_row(row):
    if row["status"] >= 300:
        return classify(row["status"], row["headers"], row["body"], NOW)
    reader, splitter = anthropic.StreamReader() if row["dialect"] == "anthropic" else openai.StreamReader(), Splitter()
    try:
        for event in [*splitter.feed(row["body"].encode()), *splitter.close()]:
            reader.read(event)
    except StreamError as error:
        return classify(row["status"], row["headers"], str(error), NOW)
    return reader.completion()


@pytest.mark.skipif(not ERRORS.exists(), reason="the collected provider errors are kept outside the project")
def test_every_collected_error_that_is_no_matter_of_judgement_is_right():
    rows = [row for row in map(json.loads, ERRORS.read_text().splitlines()) if not row["judgement"]]
    found = {row["id"]: read_row(row) for row in rows}
    assert len(rows) > 40 and all(isinstance(failure, Failure) for failure in found.values())
    assert {name: (failure.error_class, failure.retry_after_s) for name, failure in found.items()} == {
        row["id"]: (row["class"], row["retry_after_s"]) for row in rows
    }
