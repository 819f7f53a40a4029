"""Today's models, in all three dialects."""

import gzip
import json
import threading
import time
from collections import defaultdict
from contextlib import nullcontext
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anthropic as anthropic_sdk
import openai as openai_sdk
import pydantic
import pytest

import headway
from headway._setup.config import Config
from headway._setup.endpoint import Endpoint
from headway._setup.providers import Model, Provider
from headway._types.completion import Tokens
from headway._types.failure import Failure
from headway._types.prompt import Exchange, Prompt, ToolOutput, UserText
from headway._types.records import Reply, ToolCall
from headway.activities.model.cost import cost_usd
from headway.activities.model.dialects import anthropic, dialect_of, openai, responses
from headway.activities.model.dialects.reading import StreamError
from headway.policies.models import schemas
from headway.testing import Response, ScriptedProvider, _rules, call, error, raw, reply
from tests.activities.model.sdk_types import REQUESTS, fits
from tests.activities.model.test_files import PDF, picture
from tests.activities.model.test_wire import part, read, stream
from tests.rig import SHARED, account, agent

EVERY_DIALECT = pytest.mark.parametrize("dialect", ["openai", "anthropic", "responses"])
RECORDINGS = SHARED / "providers" / "recordings.jsonl.gz"


def thinks_and_calls(n):
    return Response(reasoning=f"Thought {n}.", text=f"Looking at {n}.", calls=(("look", {"n": n}),))


@headway.tool(effect="read")
def look(n: int, closely: bool = False) -> str:
    return " ".join(f"w{n}x{k}" for k in range(150))


def events(*each):
    return "".join(f"data: {json.dumps(event)}\n\n" for event in each).encode()


def message(*blocks, stop="end_turn", **more):
    return raw(json.dumps({"type": "message", "content": blocks, "stop_reason": stop, **more}))


class Verdict(pydantic.BaseModel):
    score: int = pydantic.Field(ge=0)
    notes: list[str] | None = None


@EVERY_DIALECT
async def test_what_is_sent_fits_the_official_types(scripted, connect, dialect):
    def scan() -> list:
        return ["A scan:", picture(1), headway.File(PDF)]

    first = call("look", n=1) if dialect == "openai" else thinks_and_calls(1)  # Chat has no official reasoning field.
    a = scripted(first, call("scan"), '{"score": 3}', dialect=dialect)
    config = {"models": {"a/m": {"native_output": True}}}
    async with connect(agent(look, scan, output=Verdict, instructions="Judge."), a=a, config=config) as client:
        for text in ("Go", "Again"):
            assert (
                await client.run("default", text, conversation=client.task_queue, files=[picture(2)])
            ).output.score == 3
    assert all(fits(request.body, REQUESTS[dialect]) for request in a.requests)
    assert not fits(a.requests[0].body | {"tools": [{"nmae": "x"}]}, REQUESTS[dialect])
    assert '"additionalProperties": false' in json.dumps(
        [a.requests[0].body.get(k) for k in ("response_format", "text", "output_config")]
    )


@pytest.mark.parametrize("dialect", ["anthropic", "responses"])
@pytest.mark.slow
async def test_thinking_goes_back_only_while_its_prefix_stands(scripted, connect, dialect):
    def script(request):
        steps = sum(bool(each.tools) for each in a.requests)
        return "A summary." if not request.tools else thinks_and_calls(steps) if steps < 9 else "Done."

    a = scripted(script, dialect=dialect)
    async with connect(agent(look, limits={"context_tokens": 2500, "reserve_for_output": 200}), a=a) as client:
        turn = await client.run("default", "Go", conversation=client.task_queue)
    assert turn.output == "Done." and turn.usage.compactions
    steps = [json.dumps(request.body) for request in a.requests if request.tools]
    assert "Thought 1." in steps[1] and any("Earlier in this" in step and "Thought" in step for step in steps)
    async with connect(agent(look, instructions="Edited."), a=a) as client:
        assert (await client.run("default", "More", conversation=client.task_queue)).output == "Done."
    assert "Thought" not in json.dumps(a.requests[-1].body)


@EVERY_DIALECT
async def test_the_kit_refuses_what_providers_refuse(scripted, connect, dialect):
    a = scripted(thinks_and_calls(1), "Done.", dialect=dialect)
    async with connect(agent(look), a=a) as client:
        await client.run("default", "Go")
    body, said = a.requests[1].body, "input" if dialect == "responses" else "messages"
    refusal = partial(_rules.refusal, dialect, seals=a._seals)
    assert refusal(body) is None
    assert "followed by its result" in refusal(body | {said: body[said][:-1]})
    assert "Invalid schema" in refusal(body | {"tools": [{"name": "t", "parameters": {"oneOf": []}}]})
    assert dialect == "openai" or refusal(body | {"tools": []})


async def test_a_turn_changes_dialect_in_the_middle_both_ways(scripted, connect):
    gone = error(400, "Not this time.")
    r = scripted(thinks_and_calls(1), gone, gone, "Done.", dialect="responses")
    m = scripted(thinks_and_calls(2), gone, dialect="anthropic")
    c = scripted(thinks_and_calls(3))
    async with connect(agent(look, models=["r/m", "m/m", "c/m"]), r=r, m=m, c=c) as client:
        assert (await client.run("default", "Go")).output == "Done."
    last = json.dumps(r.requests[-1].body)
    assert (
        "Thought 1." in last
        and "Thought 2." not in last
        and "Thought 3." not in last
        and len(r.requests[-1].results) == 3
    )
    assert (
        "Thought 1." not in json.dumps([m.requests[-1].body, c.requests[-1].body])
        and r.requests[0].body["store"] is False
    )


async def test_blocks_go_back_whole_and_in_order_and_a_pause_as_it_is(scripted, connect):
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
    searching = [thought, {"type": "server_tool_use", "id": "srv", "name": "web_search", "input": {}}]
    calls = [{"type": "tool_use", "id": f"t{n}", "name": "look", "input": {"n": n}} for n in (1, 2)]
    mixed = [thought, calls[0], thought | {"signature": "t"}, {"type": "text", "text": "And:"}, calls[1]]
    a = scripted(message(*searching, stop="pause_turn"), message(*mixed, stop="tool_use"), "Done.", dialect="anthropic")
    async with connect(agent(look), a=a) as client:
        assert (await client.run("default", "Go")).output == "Done."
    assert a.requests[1].messages[-1] == {"role": "assistant", "content": searching}
    assert a.requests[2].messages[1]["content"] == searching + mixed


def test_reasoning_details_that_came_in_pieces_are_joined():
    pieces = [{"text": "a"}, {"text": "b"}, {"signature": "s"}]
    deltas = [{"reasoning_details": [{"type": "reasoning.text", "index": 0, **piece}]} for piece in pieces]
    got = read(openai.StreamReader(), stream(*deltas, {"content": "Hi"}))
    assert got.reasoning["reasoning_details"] == [
        {"type": "reasoning.text", "index": 0, "text": "ab", "signature": "s"}
    ]


@pytest.mark.parametrize(
    ("provider", "table", "settings", "dialect"),
    [
        ("openai", {}, {"reasoning_effort": "high"}, "responses"),
        ("openai", {}, {"seed": 1}, "openai"),
        ("openai", {"base_url": "http://127.0.0.1/v1"}, {}, "openai"),
        ("openai", {"dialect": "openai"}, {}, "openai"),
        ("azure", {"base_url": "https://r.example/openai/v1/"}, {}, "responses"),
        ("azure", {"base_url": "https://r.example/openai/deployments/d?api-version=1"}, {}, "openai"),
        *((name, {}, {}, "openai") for name in ("bedrock", "vllm", "llamacpp", "lmstudio")),
    ],
)
def test_a_configuration_keeps_the_dialect_that_it_can_work_in(provider, table, settings, dialect):
    config = Config(providers={provider: table}, models={f"{provider}/m": {"settings": settings}})
    assert config.endpoint(f"{provider}/m").dialect == dialect


def test_settings_for_chat_completions_are_translated():
    written = {"reasoning_effort": "low", "max_completion_tokens": 99, "verbosity": "low", "temperature": 1}
    written["response_format"] = {"type": "json_schema", "json_schema": {"name": "n", "schema": {}}}
    endpoint = Config(models={"openai/m": {"settings": written}}).endpoint("openai/m")
    body = responses.render(Prompt("", (UserText("Hi"),)), endpoint).body
    assert fits(body, REQUESTS["responses"]) and (body["reasoning"], body["max_output_tokens"]) == (
        {"effort": "low"},
        99,
    )
    assert responses.render(Prompt("", (UserText("Hi"),), is_summary=True), endpoint).body["text"] == {
        "verbosity": "low"
    }


@pytest.mark.slow
async def test_responses_whole_with_commentary_and_with_an_error_inside_a_200(scripted, connect):
    def said(text, phase):
        return {
            "type": "message",
            "id": phase,
            "role": "assistant",
            "phase": phase,
            "content": [{"type": "output_text", "text": text}],
        }

    failed = {"type": "response.failed", "response": {"error": {"code": "server_error", "message": "Oops"}}}
    whole = {
        "object": "response",
        "status": "completed",
        "error": None,
        "output": [said("Hm.", "commentary"), said("42", "final_answer")],
    }
    a = scripted(
        raw(events(failed)),
        raw(events({"type": "error", "code": "rate_limit_exceeded", "message": "x"})),
        dialect="responses",
    )
    async with connect(
        agent(models=["a/m", "b/m"]), a=a, b=scripted(raw(json.dumps(whole)), dialect="responses")
    ) as client:
        turn = await client.run("default", "Go")
        assert [row.error_class for row in (await account(client, turn)).requests] == ["transient", "rate_limit", None]
    assert turn.output == "42"


@pytest.mark.parametrize(
    ("reason", "error_class"),
    [
        *(
            (each, "transient")
            for each in ("abort", "network_error", "never_heard_of", "function_call_filter: MALFORMED_FUNCTION_CALL")
        ),
        *((each, "content_policy") for each in ("content_filter: RECITATION", "sensitive", "guardrail_intervened")),
    ],
)
def test_a_finish_that_is_not_known_to_be_good_is_a_failure(reason, error_class):
    assert read(openai.StreamReader(), stream({"content": "Half"}, finish=reason)).error_class == error_class


def test_a_reply_with_no_finish_reason_counts_only_with_its_closing_usage_and_mark():
    text, usage = {"choices": [{"delta": {"content": "Hi"}}]}, {"usage": {"prompt_tokens": 1, "completion_tokens": 1}}
    assert read(openai.StreamReader(), events(text, usage), b"data: [DONE]").text == "Hi"
    for cut in (events(text) + b"data: [DONE]", events(text, usage), events(text | usage) + b"data: [DONE]"):
        assert isinstance(read(openai.StreamReader(), cut), Failure)


@pytest.mark.parametrize(
    "deltas",
    [
        [part("f", index=0, id="a"), part(None, '{"n": 1}', index=0, id="b")],
        [part("f", '{"n": 1}', index=0, id="a"), part("f", '{"n": 1}', index=1, id="a")],
        [part("f", index=0, id="a"), part(None, '{"n": 1}', index=1)],
    ],
)
def test_a_call_that_a_server_mangles_runs_once_with_its_arguments(deltas):
    assert [(each.name, each.arguments) for each in read(openai.StreamReader(), stream(*deltas)).calls] == [
        ("f", '{"n": 1}')
    ]


class Slow(BaseHTTPRequestHandler):
    """Sends its server's events, and waits 0.3 s at each None."""

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response_only(200)
        self.end_headers()
        for event in self.server.events:
            time.sleep(0.3) if event is None else self.wfile.write(events(event))


PINGS, THOUGHT = [None, {"type": "ping"}] * 6, {"type": "reasoning", "id": "rs", "summary": []}
HIDDEN_THINKING = {
    "anthropic": [
        {"type": "content_block_start", "index": 0, "content_block": {"type": "thinking", "thinking": ""}},
        *PINGS,
        {"type": "content_block_start", "index": 1, "content_block": {"type": "text", "text": "42"}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
    ],
    "responses": [
        {"type": "response.output_item.added", "output_index": 0, "item": THOUGHT},
        *[None] * 6,
        {
            "type": "response.completed",
            "response": {"output": [THOUGHT, {"type": "message", "content": [{"text": "42"}]}]},
        },
    ],
}


@pytest.mark.slow
@pytest.mark.parametrize("dialect", list(HIDDEN_THINKING))
async def test_hidden_thinking_is_waited_for(connect, dialect):
    with ThreadingHTTPServer(("127.0.0.1", 0), Slow) as server:
        server.events = HIDDEN_THINKING[dialect]
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        table = {
            "base_url": f"http://127.0.0.1:{server.server_port}",
            "dialect": dialect,
            "idle_seconds": 1,
            "first_token_seconds": 1,
        }
        async with connect(agent(), config={"providers": {"a": table}}) as client:
            turn = await client.run("default", "Go")
        server.shutdown()
    assert (turn.output, turn.usage.model_requests) == ("42", 1)


ALL_THINKING = Response(reasoning=" ".join(f"t{n}" for n in range(200)), finish="length")


@pytest.mark.parametrize(
    ("limits", "requests", "outcome"), [({}, 2, "42"), ({"max_output_tokens": 300}, 1, "OUTPUT_TRUNCATED")]
)
async def test_a_reply_that_is_all_thinking_gets_more_room_unless_a_person_set_it(
    scripted, connect, limits, requests, outcome
):
    a = scripted(lambda request: "42" if request.body["max_tokens"] > 20_000 else ALL_THINKING, dialect="anthropic")
    async with connect(agent(limits=limits), a=a) as client:
        turn = await client.run("default", "Go")
    assert (turn.output or turn.stop.code, len(a.requests)) == (outcome, requests)


async def test_output_limits_suit_models_that_think(scripted, connect):
    a, thinking = scripted(dialect="anthropic"), {"thinking": {"type": "enabled", "budget_tokens": 10_000}}
    async with connect(agent(), a=a, config={"models": {"a/m": {"settings": thinking}}}) as client:
        for model in ("a/m", "a/claude-sonnet-5-5"):
            assert (await client.run("default", "Go", models=[model])).output == "ok"
    assert a.requests[0].body["thinking"] == thinking["thinking"] and a.requests[1].body["max_tokens"] == 64_000


async def test_an_empty_reply_after_a_result_completes_the_turn(scripted, connect):
    a = scripted(Response(text="Here it is.", calls=(("look", {"n": 1}),)), message(), dialect="anthropic")
    async with connect(agent(look), a=a) as client:
        assert ((await client.run("default", "Go")).output, len(a.requests)) == ("Here it is.", 2)


@pytest.mark.slow
async def test_one_conversations_or_models_fault_cools_no_other(scripted, connect):
    a = scripted(
        lambda r: error(403, "Forbidden") if r.model == "banned" else "" if r.last_message == "odd" else "Hello."
    )
    async with connect(agent(models=["a/banned", "a/m"]), a=a) as client:
        assert (await client.run("default", "odd")).stop.code == "PROVIDERS_EXHAUSTED"
        assert (await client.run("default", "Hi")).output == "Hello."


@EVERY_DIALECT
async def test_two_user_messages_running_are_merged(scripted, connect, dialect):
    a = scripted(error(400, "No."), "Both.", dialect=dialect)
    async with connect(agent(), a=a) as client:
        for text in ("one", "two"):
            await client.run("default", text, conversation=client.task_queue)
    assert len(a.requests[1].messages) == 1 and a.requests[1].user_messages == ["one", "two"]


@pytest.mark.parametrize(
    "summary", ["", reply("The first half of the summary, which goes on about the", finish="length")]
)
async def test_a_summary_that_is_empty_or_cut_does_not_replace_the_history(scripted, connect, summary):
    a = scripted(lambda request: summary if "Summarise" in str(request.messages[0]) else "Noted.")
    async with connect(agent(limits={"keep_recent": 1}), a=a) as client:
        await client.run("default", "The code is 4711.", conversation=client.task_queue)
        await client.compact("default", client.task_queue)
        await client.run("default", "Which code?", conversation=client.task_queue)
    assert "4711" in str(a.requests[-1].messages) and "first half" not in str(a.requests[-1].messages)


async def test_a_model_that_refuses_a_schema_is_asked_without_it(scripted, connect):
    a = scripted(
        lambda r: error(400, "response_format is unavailable") if "response_format" in r.body else '{"score": 1}'
    )
    async with connect(agent(output=Verdict), a=a, config={"models": {"a/m": {"native_output": True}}}) as client:
        assert ((await client.run("default", "Go")).output.score, len(a.requests)) == (1, 2)


def test_cache_writes_reported_costs_and_a_refusals_details_are_read():
    priced = Endpoint(
        "p", "m", Provider(base_url="http://127.0.0.1", dialect="anthropic"), Model(price={"input": 4, "output": 0})
    )
    assert cost_usd(priced, Tokens(2_000_000, 0, 0, 1_000_000)) == 9
    usage = {"prompt_tokens": 9, "completion_tokens": 1, "num_cached_tokens": 7, "cost": 0.25}
    read(reader := openai.StreamReader(), stream({"content": "Hi"}), events({"usage": usage}))
    assert (reader.tokens.cached, cost_usd(Config().endpoint("openrouter/m"), reader.tokens)) == (7, 0.25)
    refusal = message(stop="refusal", stop_details={"category": "cyber", "explanation": "Not this."})
    assert "cyber, Not this." in read(anthropic.StreamReader(), refusal.body.encode()).message


def as_the_sdk_reads(row):
    """The text, and each call's name and arguments."""
    kind, streamed = row["dialect"], not row["body"].lstrip().startswith("{")
    headers = {"content-type": "text/event-stream" if streamed else "application/json"}
    with ScriptedProvider(raw(row["body"], headers=headers), strict=False) as server:
        if kind == "anthropic":
            messages = anthropic_sdk.Anthropic(api_key="none", base_url=server.url).beta.messages
            asked = {"model": "m", "max_tokens": 1, "messages": []}
            with messages.stream(**asked) if streamed else nullcontext() as opened:
                blocks = (opened.get_final_message() if streamed else messages.create(**asked)).content
            return "".join(b.text for b in blocks if b.type == "text"), [
                (b.name, b.input) for b in blocks if b.type == "tool_use"
            ]
        client = openai_sdk.OpenAI(api_key="none", base_url=server.url)
        if kind == "responses":
            got = client.responses.create(model="m", input=[], stream=streamed)
            got = [*got][-1].response if streamed else got
            return got.output_text, [
                (i.name, json.loads(i.arguments or "{}")) for i in got.output if i.type == "function_call"
            ]
        got = client.chat.completions.create(model="m", messages=[], stream=streamed)
        said = [chunk.choices[0].delta for chunk in got if chunk.choices] if streamed else [got.choices[0].message]
        names, arguments = defaultdict(str), defaultdict(str)
        for position, each in (pair for delta in said for pair in enumerate(delta.tool_calls or ())):
            index = each.index if streamed else position
            names[index] += each.function.name or ""
            arguments[index] += each.function.arguments or ""
        parts = [p for d in said for p in (d.content if isinstance(d.content, list) else [{"text": d.content}])]
        return "".join(p.get("text") or "" for p in parts), [
            (names[k], json.loads(arguments[k] or "{}")) for k in names
        ]


def sent_back(endpoint, got):
    """What a next request would hold of a reply."""
    dialect, asked = dialect_of(endpoint), (UserText("Go"),)
    calls = [
        ToolCall(id="x", name=c.name, written=json.loads(c.arguments or "{}"), arguments={}, wire_id=c.wire_id)
        for c in got.calls
    ]
    prefix = dialect.render(Prompt("", asked), endpoint).prefix
    stored = Reply(
        step=1,
        model=endpoint.name,
        text=got.text,
        calls=calls,
        reasoning=got.reasoning,
        native=got.native,
        prefix=prefix,
    )
    exchange = Exchange(Reply.model_validate_json(stored.model_dump_json()), (ToolOutput("r", False),) * len(calls))
    body = dialect.render(Prompt("", (*asked, exchange, UserText("More"))), endpoint).body
    return body.get("messages") or body["input"]


def sealed_parts(value):
    """In order: each signature, encrypted thought and call id."""
    if isinstance(value, list):
        return [found for each in value for found in sealed_parts(each)]
    if not isinstance(value, dict) or value.get("type") in ("tool_result", "function_call_output"):
        return []
    own = [value.get(name) for name in ("signature", "encrypted_content")]
    own += [value.get("call_id") or value.get("id")] * (value.get("type") in ("tool_use", "function_call", "function"))
    return [each[:40] for each in own if each] + sealed_parts([value[name] for name in sorted(value)])


@pytest.mark.slow
@pytest.mark.skipif(not RECORDINGS.exists(), reason="the recordings are kept outside the project")
def test_recorded_replies_are_read_as_the_sdks_read_them_and_go_back_as_they_did():
    rows, checked, returned = [*map(json.loads, gzip.decompress(RECORDINGS.read_bytes()).splitlines())], 0, 0
    for row, following in zip(rows, [*rows[1:], None], strict=True):
        if row["status"] != 200 or row["request"].get("background"):
            continue
        endpoint = Endpoint("p", "m", Provider(base_url="http://127.0.0.1", dialect=row["dialect"]), Model())
        reader = dialect_of(endpoint).StreamReader()
        try:
            text, calls = as_the_sdk_reads(row)
        except (openai_sdk.APIError, anthropic_sdk.APIError):
            with pytest.raises(StreamError):
                read(reader, row["body"].encode())
            continue
        got = read(reader, row["body"].encode())
        assert not isinstance(got, Failure), (row["source"], got)
        assert [(c.name, json.loads(c.arguments or "{}")) for c in got.calls] == calls, row["source"]
        assert got.text == text or (got.thoughts and text.endswith(got.text) and "think>" in text), row["source"]
        checked += 1
        if following and following["source"] == row["source"] and following["status"] == 200:
            ours, theirs = (
                sealed_parts(sent_back(endpoint, got)),
                sealed_parts(following["request"].get("messages") or following["request"].get("input")),
            )
            if "reused_tool_call_ids" in row["source"]:  # Their client renamed the call, in a way of its own.
                ours = ours[:-1]
            if set(ours) & set(theirs):
                assert [each for each in theirs if each in ours] == ours, row["source"]
                returned += 1
    print(checked, "read,", returned, "sent back")
    assert checked > 250 and returned > 40


def said(text, **fields):
    return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}], **fields}


@pytest.mark.parametrize("delta", [{"delta": "It is ", "output_index": 0}, {"delta": "It is 42."}])
def test_a_finished_item_has_the_last_word(delta):
    done = {"type": "response.completed", "response": {"output": [said("It is 42.")]}}
    assert (
        read(responses.StreamReader(), events({"type": "response.output_text.delta", **delta}, done)).text
        == "It is 42."
    )


def test_a_reply_that_lacks_what_it_announces_is_a_failure():
    cut = events({"output": [said("It is", status="incomplete")]})
    assert read(responses.StreamReader(), cut).error_class == "transient"
    assert (
        read(openai.StreamReader(), stream({"content": "I will look."}, finish="tool_calls")).error_class == "transient"
    )


@pytest.mark.parametrize(("limits", "sent"), [({}, [64_000, 8192]), ({"max_output_tokens": 64_000}, [64_000])])
async def test_an_output_limit_that_no_one_set_gives_way(scripted, connect, limits, sent):
    a = scripted(error(400, "max_tokens: 64000 > 32000, which is the maximum"), "Done.", dialect="anthropic")
    async with connect(agent(models=["a/my-claude"], limits=limits), a=a) as client:
        await client.run("default", "Go")
    assert [request.body["max_tokens"] for request in a.requests] == sent


@pytest.mark.parametrize("flawed", [{"type": "int"}, {"type": "array"}, {"$ref": "#/nowhere"}, None])
def test_the_kit_refuses_a_schema_until_it_is_adapted(flawed):
    def refusal(schema):
        return _rules.refusal("openai", {"messages": [], "tools": [{"name": "t", "parameters": schema}]}, {})

    schema = {"type": "object", "properties": {"x": flawed}}
    assert "Invalid schema" in refusal(schema) and refusal(schemas.for_a_tool(schema)) is None
