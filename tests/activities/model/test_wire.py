"""The stream parsers and the renderers: the quirks of real providers, and properties."""

import json
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headway._setup.endpoint import Endpoint
from headway._setup.providers import Model, Provider
from headway._types.failure import Failure
from headway._types.records import Message, Record, Reply, Result, ToolCall
from headway._types.settings import Settings, TurnSpec
from headway.activities.model.dialects import anthropic, openai
from headway.activities.model.dialects.reading import StreamError
from headway.activities.model.dialects.sse import MAX_EVENT_BYTES, Splitter, TooLong
from headway.policies import redaction
from headway.policies.context import compaction, sizing
from headway.policies.context.transcript import context_of
from headway.testing import Response, _wire, call, calls, raw
from tests.rig import agent, is_well_formed

DIALECTS = {
    "openai": (openai, openai.StreamReader, _wire.openai_events),
    "anthropic": (anthropic, anthropic.StreamReader, _wire.anthropic_events),
}
dialects = st.sampled_from(list(DIALECTS))
json_values = st.recursive(
    st.none() | st.integers() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=6,
)
responses = st.builds(
    Response,
    text=st.text(),
    reasoning=st.text(),
    calls=st.lists(
        st.tuples(st.sampled_from("fg"), st.dictionaries(st.text(max_size=5), json_values, max_size=3)), max_size=3
    ),
    call_id=st.sampled_from([None, "", "same"]),
).filter(lambda response: len(set(map(str, response.calls))) == len(response.calls))


def read(reader, *chunks):
    splitter = Splitter()
    for event in [*(event for chunk in chunks for event in splitter.feed(chunk)), *splitter.close()]:
        reader.read(event)
    return reader.completion()


def stream(*deltas, finish="stop"):
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas] + [{"choices": [{"finish_reason": finish}]}]
    return "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks).encode()


def part(name=None, arguments=None, **fields):
    return {"tool_calls": [{"function": {"name": name, "arguments": arguments}, **fields}]}


@pytest.mark.slow
@given(dialects, responses, st.sampled_from(["\n", "\r\n", "\r"]), st.integers(1, 50))
def test_a_reply_reads_the_same_however_its_bytes_arrive(dialect, response, newline, size):
    _, reader, events = DIALECTS[dialect]
    sent = ": hello\n\n".join(events(response, 1, 7)).replace("\n", newline).rstrip().encode()
    got = read(reader := reader(), *(sent[at : at + size] for at in range(0, len(sent), size)))
    assert (got.text, got.thoughts, reader.tokens.input) == (response.text, response.reasoning, 7)
    assert [(each.name, json.loads(each.arguments)) for each in got.calls] == response.calls


@given(dialects, responses, st.data())
def test_a_stream_cut_before_its_finish_reason_is_never_a_reply(dialect, response, data):
    _, reader, events = DIALECTS[dialect]
    sent = "".join(events(replace(response, finish="cut"), 1, 7)).encode()
    with suppress(ValueError, StreamError):
        assert isinstance(read(reader(), sent[: data.draw(st.integers(0, len(sent)))]), Failure)


FIELDS = [
    "choices",
    "delta",
    "content",
    "tool_calls",
    "function",
    "index",
    "id",
    "usage",
    "type",
    "message",
    "content_block",
    "finish_reason",
]
chunks = st.recursive(
    st.none() | st.integers() | st.sampled_from(["content_block_start", "message_delta", "tool_use", "message", "x"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(FIELDS), inner, max_size=4),
)


@given(dialects, st.lists(chunks, max_size=4), st.binary(max_size=30))
def test_nonsense_is_a_failure_and_never_a_crash(dialect, sent, noise):
    with suppress(ValueError, StreamError):
        got = read(DIALECTS[dialect][1](), *(f"data: {json.dumps(chunk)}\n\n".encode() for chunk in sent), noise)
        assert isinstance(got, Failure) or isinstance(got.text, str)


@pytest.mark.parametrize(
    ("deltas", "expected"),
    [
        (
            [part("f", '{"a"'), part(arguments=": 1}"), {"tool_calls": [{"extra_content": {"s": 1}}]}],
            [("f", '{"a": 1}')],
        ),
        (
            [part("f", "{}", index=0, id="1"), part("f", "{", index=0, id="2"), part(None, "}", index=0)],
            [("f", "{}")] * 2,
        ),
        (
            [part("f", "{}", id=""), part("f", "{}", id=""), part("g", "{}", id="")],
            [("f", "{}"), ("f", "{}"), ("g", "{}")],
        ),
        ([part("f", '{"a":', index=0), part("f", "{}}", index=0)], [("f", '{"a":{}}')]),
        ([part("f", "[", index=0), part("g", "{}", index=1), part(None, "]", index=0)], [("f", "[]"), ("g", "{}")]),
        ([part("f", {"a": 1}, index=0), part("g", index=1)], [("f", '{"a": 1}'), ("g", "")]),
    ],
    ids=["no index", "one index", "no ids", "name repeated", "interleaved", "object and none"],
)
def test_calls_are_put_together_however_a_server_labels_them(deltas, expected):
    assert [(each.name, each.arguments) for each in read(openai.StreamReader(), stream(*deltas)).calls] == expected


def test_content_may_be_blocks_and_a_finish_reason_may_be_unknown():
    blocks = [{"type": "thinking", "thinking": [{"text": "Hm."}]}, {"type": "text", "text": "Hi \ud83d"}]
    got = read(
        openai.StreamReader(),
        b'data: {"choices": []}\n\n',
        stream({"content": blocks}, {"content": "\ude00"}, finish="eos"),
    )
    assert (got.text, got.thoughts, got.finish) == ("Hi 😀", "Hm.", "stop")


@pytest.mark.parametrize(
    "after", [b'error: {"message": "x"}\n\n', b'data: {"x_groq": {"error": "x"}}\n\n', b'data: {"error": "x"}']
)
def test_an_error_counts_even_after_the_finish_reason(after):
    with pytest.raises(StreamError):
        read(openai.StreamReader(), stream({"content": "Hi"}), after)


def test_anthropics_usage_is_a_running_total_that_includes_the_cache():
    start = {
        "type": "message_start",
        "message": {"usage": {"input_tokens": 5, "cache_read_input_tokens": 90, "output_tokens": 1}},
    }
    end = {
        "type": "message_delta",
        "delta": {"stop_reason": "refusal"},
        "usage": {"output_tokens": 8, "input_tokens": None},
    }
    got = read(reader := anthropic.StreamReader(), *(f"data: {json.dumps(each)}\n\n".encode() for each in (start, end)))
    assert (reader.tokens.input, reader.tokens.cached, reader.tokens.output, got.error_class) == (
        95,
        90,
        8,
        "content_policy",
    )


def test_a_line_has_a_bound():
    with pytest.raises(TooLong):
        read(openai.StreamReader(), b"data: ", *[b"x" * (1 << 20)] * (MAX_EVENT_BYTES >> 20))


@pytest.mark.slow
async def test_replies_past_the_limits_are_refused_and_one_that_is_not_streamed_is_read(scripted, connect):
    many = calls(*(call("f", n=n) for n in range(129)))
    long = Response(text=" ".join(map(str, range(700_000))))
    whole = raw(_wire.openai_whole(Response(text="Whole."), 1, 1))
    async with connect(agent(models=["a/1", "a/2", "a/3"]), a=scripted(many, long, whole)) as client:
        turn = await client.run("default", "Go")
    assert (turn.output, turn.usage.model_requests, turn.usage.tool_calls) == ("Whole.", 3, 0)


@given(st.lists(st.integers(0, 40)))
def test_a_key_split_between_fragments_is_never_shown(cuts):
    text, key, shown, held = "one sk-secret-key two sk-sk-secret-key!", "sk-secret-key", "", ""
    for start, end in pairwise([0, *sorted(cuts), len(text)]):
        safe, held = redaction.safe_to_show(held + text[start:end], [key])
        shown += safe
    assert shown + held == "one [redacted] two sk-[redacted]!"


@st.composite
def transcripts(draw):
    """With reused and empty ids, several models, and calls that were never answered."""
    bodies = [Message(text="The task")]
    for step in range(draw(st.integers(0, 8))):
        wire_ids = draw(st.lists(st.sampled_from(["", "call_0", "functions.f:0"]), max_size=3))
        made = [
            ToolCall(id=f"id{step}n{n}xxxx", name="f g", written={}, arguments={}, wire_id=w)
            for n, w in enumerate(wire_ids)
        ]
        bodies.append(
            Reply(
                step=step,
                model=draw(st.sampled_from(["p/m", "q/m"])),
                text=draw(st.sampled_from(["", " ", "Hi"])),
                calls=made,
            )
        )
        answered = draw(st.permutations(made))[draw(st.integers(0, 1)) :]
        bodies += [
            Result(call_id=each.id, tool="f", text="r" * draw(st.sampled_from([0, 10, 5000]))) for each in answered
        ]
        bodies += [Message(text="More", source="person")] * draw(st.integers(0, 1))
    return [Record(number, "turn", body) for number, body in enumerate(bodies, 1)]


@given(dialects, transcripts(), st.integers(0, 8), st.integers(600, 9000))
def test_any_transcript_renders_well_formed_before_and_after_a_compaction(dialect, records, keep_recent, window):
    spec = TurnSpec(agent="a", settings=Settings())
    endpoint = Endpoint("p", "m", Provider(base_url="http://127.0.0.1"), Model())
    fit = compaction.measure(context_of(records), spec, "p/m", sizing.token_budget(spec.settings.limits, window))
    summary = compaction.plan(fit, "turn", keep_recent).without_a_model()
    for shown in (records, [*records, Record(len(records) + 1, "turn", summary)]):
        messages = DIALECTS[dialect][0].render(context_of(shown).prompt(spec, None), endpoint).body["messages"]
        roles = [message["role"] for message in messages]
        assert is_well_formed(SimpleNamespace(messages=messages)) and "'The task'" in str(messages)
        assert ("tool", "user") not in pairwise(roles) and all(m["content"] or m["tool_calls"] for m in messages)
        assert dialect == "openai" or (roles[0] == "user" and all(a != b for a, b in pairwise(roles)))
        assert dialect == "openai" or ("functions.f" not in str(messages) and "'text': ' '" not in str(messages))
