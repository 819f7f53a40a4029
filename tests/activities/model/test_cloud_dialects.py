"""Gemini's own dialect and Bedrock's Converse do all that the other three do."""

import base64
import json
import random
import struct
import zlib
from contextlib import suppress
from itertools import permutations

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

import headway
from headway._types.failure import Failure
from headway.activities.model.dialects import converse, gemini
from headway.activities.model.dialects.reading import StreamError
from headway.testing import Response, _wire, call, calls, cut_stream, error, outage, raw, reply
from tests.activities.model import judges
from tests.fuzz import mutated_frame
from tests.rig import account, agent

CLOUDS = ["gemini", "converse"]
EVERY = [*CLOUDS, "openai", "responses", "anthropic"]
MODELS = {"gemini": "gemini-3.8-flash", "converse": "global.anthropic.claude-sonnet-5-5"}
PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)
PDF = b"%PDF-1.4 /Type /Page"
BINARY = {"content-type": "application/vnd.amazon.eventstream"}


@headway.tool(effect="read")
def look(n: int = 0):
    return [f"Saw {n}.", headway.File(PNG), headway.File(PDF, name="é.v2.pdf")] if n == 9 else {"$ref": f"seen {n}"}


def on(dialect, *tools, **fields):
    return agent(*tools, models=[f"a/{MODELS.get(dialect, 'm')}"], **fields)


def with_model(dialect, **table):
    return {"models": {f"a/{MODELS.get(dialect, 'm')}": table}}


def read(reader, content_type, *chunks):
    splitter = reader.splitter(content_type)
    for event in [*(event for chunk in chunks for event in splitter.feed(chunk)), *splitter.close()]:
        reader.read(event)
    return reader.completion()


def frames(*events):
    return b"".join(_wire.frame({":event-type": kind}, json.dumps(fields).encode()) for kind, fields in events)


def chunks(*objects):
    return "".join(f"data: {json.dumps(each)}\r\n\r\n" for each in objects)


class Verdict(BaseModel):
    fine: bool


@pytest.mark.parametrize(
    ("dialect", "model"),
    [
        *MODELS.items(),
        ("gemini", "gemini-2.5-pro"),
        ("converse", "us.amazon.nova-pro-v1:0"),
        ("converse", "meta.llama4"),
    ],
)
async def test_a_turn_with_thinking_calls_files_and_a_typed_answer(scripted, connect, dialect, model):
    first = Response(reasoning="Hm.", text="Looking.", calls=calls(call("look", n=1), call("look", n=9)).calls)
    a = scripted(
        first,
        call("lok"),
        reply('{"fine": true}', reasoning="Sure.", input_tokens=900, cached_tokens=700),
        dialect=dialect,
    )
    table = {"native_output": True, "price": {"input": 1, "output": 0, "cached_input": 0}}
    defined = agent(look, models=[f"a/{model}"], output=Verdict, instructions="Be brief.")
    async with connect(defined, a=a, config={"models": {f"a/{model}": table}}) as client:
        turn = await client.start("default", "Go", files=[headway.File(PDF, name="é.v2.pdf")], conversation="c")
        streamed = "".join([event.data["text"] async for event in turn.events() if event.kind == "text"])
        assert (await turn.wait()).output == Verdict(fine=True) and streamed == 'Looking.{"fine": true}'
        last = (await account(client, turn)).requests[-1]
        assert (await client.run("default", "Again", conversation="c")).output == Verdict(fine=True)
    assert (last.input_tokens, last.cached_tokens, last.cost_usd) == (900, 700, pytest.approx(200e-6))
    assert len(a.requests) == 4 and a.requests[0].model == model and a.requests[0].tools == ["look"]
    sent = json.dumps(a.requests[2].body)
    assert a.requests[2].results[0] == '{"$ref": "seen 1"}' and "did you mean 'look'" in a.requests[2].results[2]
    assert sent.count(base64.b64encode(PDF).decode()) == 2 and base64.b64encode(PNG).decode() in sent
    assert "Hm." in sent and "Be brief." in sent and ("sealed-" in sent or "c2VhbGVk" in sent)
    assert ("responseJsonSchema" in sent or "textFormat" in sent) == (model != "gemini-2.5-pro")
    for request in a.requests:
        judges.check(request)


@pytest.mark.parametrize(("first", "second"), [pair for pair in permutations(EVERY, 2) if set(pair) & set(CLOUDS)])
async def test_a_turn_changes_dialect_between_a_call_and_its_result(scripted, connect, first, second):
    a = scripted(Response(reasoning="Hm.", calls=call("look", n=9).calls), error(404, "No such model."), dialect=first)
    b = scripted(Response(reasoning="Ah.", calls=call("look", n=2).calls), "Done.", dialect=second)
    async with connect(agent(look, models=["a/m", f"b/{MODELS.get(second, 'm')}"]), a=a, b=b) as client:
        assert (await client.run("default", "Go")).output == "Done."
    assert len(b.requests) == 2 and len(b.requests[1].results) == 2 and "Hm." not in json.dumps(b.requests[1].body)
    judges.check(b.requests[1])


@pytest.mark.parametrize("dialect", CLOUDS)
async def test_an_odd_history_is_put_in_a_form_that_is_accepted(scripted, connect, dialect):
    asked = {"id": "1", "function": {"name": "gone", "arguments": "{}"}}
    said = [
        {"role": "assistant", "content": " ", "tool_calls": [asked]},
        {"role": "tool", "tool_call_id": "1", "content": " "},
    ]
    a = scripted(reply(f"{list(range(200))} Part one. ", finish="length"), "Part two.", dialect=dialect)
    async with connect(on(dialect), a=a) as client:
        await client.import_messages("default", "c", said)
        assert (await client.run("default", "Go", conversation="c")).output.endswith("Part one. Part two.")
        assert (await client.compact("default", "c")).status == "COMPLETED"
    for request in a.requests:
        judges.check(request)


def aws_error(status, message):
    return raw(json.dumps({"message": message}), status=status)


def in_stream(kind, message):
    headers = {":message-type": "exception", ":exception-type": kind}
    return raw(_wire.frame(headers, json.dumps({"message": message}).encode()), headers=BINARY)


def stopping(reason):
    return raw(frames(("messageStop", {"stopReason": reason})), headers=BINARY)


def finishing(reason):
    return raw(chunks({"candidates": [{"finishReason": reason}]}))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dialect", "response", "error_class"),
    [
        *((dialect, response, "transient") for dialect in CLOUDS for response in (cut_stream(), outage())),
        *(
            ("gemini", finishing(reason), "content_policy")
            for reason in ("SAFETY", "SPII", "MODEL_ARMOR", "IMAGE_OTHER")
        ),
        *(("gemini", finishing(reason), "transient") for reason in ("MALFORMED_FUNCTION_CALL", "OTHER", "LANGUAGE")),
        ("gemini", raw(chunks({"promptFeedback": {"blockReason": "OTHER"}})), "content_policy"),
        ("gemini", raw(chunks({"error": {"code": 429, "status": "RESOURCE_EXHAUSTED"}})), "rate_limit"),
        ("converse", aws_error(400, "The provided model identifier is invalid."), "model_unavailable"),
        ("converse", aws_error(400, "Input is too long for requested model."), "context_overflow"),
        ("converse", aws_error(424, "The system encountered an unexpected error."), "transient"),
        ("converse", in_stream("throttlingException", "Wait before trying again."), "rate_limit"),
        ("converse", in_stream("serviceUnavailableException", "Bedrock is unable to process it."), "overloaded"),
        ("converse", in_stream("validationException", "A field is wrong."), "bad_request"),
        ("converse", in_stream("modelStreamErrorException", "It broke."), "transient"),
        ("converse", stopping("guardrail_intervened"), "content_policy"),
        ("converse", stopping("malformed_tool_use"), "transient"),
        ("converse", stopping("model_context_window_exceeded"), "context_overflow"),
        ("converse", raw(b"<html>" * 5, headers=BINARY), "transient"),
    ],
)
async def test_each_failure_has_its_class(scripted, connect, dialect, response, error_class):
    async with connect(on(dialect), a=scripted(response, "Done.", dialect=dialect)) as client:
        turn = await client.run("default", "Go")
        assert (await account(client, turn)).requests[0].error_class == error_class


@pytest.mark.parametrize(
    ("dialect", "path", "body"),
    [
        (
            "gemini",
            "/v1/models/m:streamGenerateContent",
            {"contents": [{"role": "user", "parts": [{"text": "a"}]}], "temperature": 0},
        ),
        (
            "gemini",
            "/v1/models/m:streamGenerateContent",
            {"contents": [{"role": "user", "parts": [{"text": "a", "thoughtSignature": "eA=="}]}]},
        ),
        ("converse", "/v1/model/m/converse-stream", {"messages": [{"role": "user", "content": [{"text": " "}]}]}),
        ("converse", "/v1/model/m/converse-stream", {"messages": [{"role": "user", "content": [{"text": "a"}]}] * 2}),
    ],
)
def test_the_scripted_provider_refuses_what_the_real_one_does(scripted, dialect, path, body):
    assert httpx.post(scripted(dialect=dialect).url.removesuffix("/v1") + path, json=body).status_code == 400


json_values = st.recursive(
    st.none() | st.integers() | st.text(max_size=8), lambda inner: st.lists(inner, max_size=3), max_leaves=4
)
responses = st.builds(
    Response,
    text=st.text(),
    reasoning=st.text(),
    calls=st.lists(
        st.tuples(st.sampled_from("fg"), st.dictionaries(st.text(max_size=5), json_values, max_size=3)), max_size=3
    ),
)


def sent_as(dialect, response):
    if dialect == "gemini":
        return gemini.StreamReader(), "text/event-stream", "".join(_wire.gemini_events(response, 1, 7)).encode()
    return converse.StreamReader(), BINARY["content-type"], b"".join(_wire.converse_events(response, 1, 7))


@pytest.mark.slow
@given(st.sampled_from(CLOUDS), responses, st.integers(1, 90))
def test_a_reply_reads_the_same_however_its_bytes_arrive(dialect, response, size):
    reader, kind, data = sent_as(dialect, response)
    got = read(reader, kind, *(data[at : at + size] for at in range(0, len(data), size)))
    assert (got.text, got.thoughts, reader.tokens.input) == (response.text, response.reasoning, 7)
    assert [(each.name, json.loads(each.arguments)) for each in got.calls] == response.calls


@given(st.sampled_from(CLOUDS), responses, st.data())
@pytest.mark.slow
def test_a_stream_that_is_cut_or_damaged_is_never_another_reply(dialect, response, data):
    reader, kind, whole = sent_as(dialect, response)
    at = data.draw(st.integers(0, len(whole) - 1))
    flips = dialect == "converse" and data.draw(st.booleans())
    with suppress(ValueError, StreamError):
        got = read(reader, kind, whole[:at] + (bytes([whole[at] ^ 1]) + whole[at + 1 :] if flips else b""))
        assert isinstance(got, Failure) or (got.text, len(got.calls)) == (response.text, len(response.calls))


@pytest.mark.slow
def test_frames_with_right_checksums_and_wrong_contents_are_read_or_refused():
    chance = random.Random(1)
    seeds = list(_wire.converse_events(Response(text="Hi there", reasoning="Hm", calls=call("f", n=1).calls), 1, 7))
    outcomes = set()
    for _ in range(3000):
        try:
            outcomes.add(
                type(read(converse.StreamReader(), "", *(mutated_frame(chance, seed) for seed in seeds))).__name__
            )
        except (ValueError, StreamError) as refusal:
            outcomes.add(type(refusal).__name__)
    assert outcomes >= {"Completion", "Failure", "ValueError"}


def test_a_frame_that_claims_to_be_huge_is_refused_before_it_is_read():
    lengths = struct.pack(">II", 1 << 30, 0)
    with pytest.raises(ValueError, match="over 8 MiB"):
        read(converse.StreamReader(), "", lengths + struct.pack(">I", zlib.crc32(lengths)))
