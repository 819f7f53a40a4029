"""Text that takes a backtracking search for ever. No clock is read: a search that is not linear never returns."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headway.policies import redaction
from headway.policies.detector import fingerprint
from headway.policies.models import replies
from headway.policies.models.classify import classify
from headway.policies.models.hints import retry_hint

MEGA = 1 << 20


@pytest.mark.parametrize("filler", ["\n", " ", " \n", "`", "\n```json"])
def test_a_fence_that_never_closes_well_is_read_once(filler):
    text = "Here: ```json\n" + filler * MEGA
    assert "{" not in replies.unfenced(text)


@pytest.mark.parametrize(
    "text",
    ['```json\n{"a": 1}\n```', 'So:\n```\n\n{"a": 1}\n\n  ```\nDone.', '```json \r\n{"a": 1}\r\n```', '{"a": 1}'],
)
def test_a_fenced_answer_is_still_found(text):
    assert json.loads(replies.unfenced(text)) == {"a": 1}


def test_a_duration_with_many_readings_is_refused_at_once():
    assert retry_hint({"retry-after": "1ms" * 200 + "!"}, "", 0) is None
    assert retry_hint({"retry-after": "1m2s 500ms"}, "", 0) == 62.5


def test_an_error_of_any_size_is_classified():
    body = json.dumps(
        {"error": {"code": "invalid_api_key", **{str(n): {"message": f"{n}" + "exceed" * 600} for n in range(2000)}}}
    )
    assert classify(400, {}, body, 0).error_class == "auth"


@pytest.mark.slow
def test_half_a_token_over_and_over_is_read_once():
    text = "eyJ-" * (MEGA // 2)
    assert redaction.without_secrets(text) == text


NOISY = ["2026-01-02T03:04:05Z", "pid: 41", "took 1.5 s", "request_id=ab-12", "0xdeadbeef", "sha1:", "9f8e7d6c5b", "12"]


@given(st.lists(st.sampled_from([*NOISY, " ", "\n", ",", "x", "-", "."]), max_size=60), st.integers(1, 40))
def test_noise_is_found_alike_wherever_the_slices_fall(parts, size):
    text = "".join(parts)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fingerprint, "_SLICE_CHARS", size)
        assert "".join(fingerprint._without_noise(text, [])) == fingerprint._NOISE.sub("#", text)
