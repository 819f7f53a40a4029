"""`scan` reads each format rightly, and says so when it could not judge a run."""

import codecs
import json

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode

from headway._cli.scan import scan
from headway._setup import project
from tests.cli.test_scan import openai_run

LOOP = ["no"] * 6
FINE = list("abcdef")
PROD = {"env": "prod"}


@pytest.fixture
def scanned(tmp_path, capsys):
    def scanned(saved, as_json=True):
        text = saved if isinstance(saved, str) else "\n".join(map(json.dumps, saved))
        (tmp_path / "runs").write_bytes(codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode())
        status = scan(project.load(), ["runs"], None, None, as_json)
        out, err = capsys.readouterr()
        return status, [json.loads(line) for line in out.splitlines()] if as_json else out, err

    return scanned


@pytest.fixture
def stops(scanned):
    def stops(saved):
        status, found, err = scanned(saved)
        assert (status, err) == (0, "")
        return [run["stop_after"] for run in found]

    return stops


@pytest.mark.parametrize(("results", "expected"), [(LOOP, 2), (FINE, None)])
@pytest.mark.parametrize("source", ["agent", "system", "user", "the next call's step"])
def test_atif_results_in_the_next_step_answer_the_calls_before(stops, source, results, expected):
    asking = {"source": "agent", "tool_calls": [{"tool_call_id": "c", "function_name": "deploy", "arguments": PROD}]}
    answers = [{"source": source, "observation": {"results": [{"content": result}]}} for result in results]
    if " " in source:
        steps = [asking, *(answer | asking for answer in answers[:-1]), answers[-1] | {"source": "agent"}]
    else:
        steps = [step for answer in answers for step in (asking, answer)]
    assert stops([{"schema_version": "ATIF-v1.6", "steps": steps}]) == [expected]


def streamed(parent, number, result):
    use = {"type": "tool_use", "id": f"{parent}{number}", "name": "Read", "input": {"file_path": "a"}}
    answer = {"type": "tool_result", "tool_use_id": use["id"], "content": result}
    for role, block in (("assistant", use), ("user", answer)):
        yield {"type": role, "session_id": "s", "parent_tool_use_id": parent, "message": {"content": [block]}}


def test_claude_codes_stream_gives_each_sub_agent_a_run_of_its_own(stops):
    lines = [{"type": "system", "subtype": "init", "session_id": "s"}]
    lines += [line for parent in (None, "t1", "t2", "t3") for line in streamed(parent, 0, "same")]
    lines += [line for number in range(6) for line in streamed("t4", number, "same")]
    assert stops(lines) == [None] * 4 + [2]


HEADER = {"sessionId": "s", "projectHash": "p", "startTime": "2026-01-02T03:04:05Z"}


def gemini(number, output):
    response = {"functionResponse": {"id": f"c{number}", "name": "run_shell_command", "response": {"output": output}}}
    made = {"id": f"c{number}", "name": "run_shell_command", "args": {"command": "make"}, "status": "success"}
    calls = [made | {"result": [response]}]
    return {
        "id": f"m{number}",
        "type": "gemini",
        "content": "",
        "toolCalls": calls,
        "tokens": {"input": 9, "output": 1},
    }


def test_gemini_clis_chat_is_read_as_lines_or_as_one_object(scanned):
    replies = [gemini(n, f"Output: no\nExit Code: 2\nProcess Group PGID: {n}") for n in range(6)]
    lines = [HEADER, {"id": "u", "type": "user", "content": [{"text": "Go"}]}]
    for reply in replies:
        echo = {"id": f"u{reply['id']}", "type": "user", "content": reply["toolCalls"][0]["result"]}
        lines += [reply | {"toolCalls": []}, {"$set": {"lastUpdated": "now"}}, reply, echo]
    for saved in (lines, json.dumps(HEADER | {"messages": replies}, indent=2)):
        _, (found,), err = scanned(saved)
        assert (found["stop_after"], found["tokens"], err) == (2, 60, "") and "failed 3 times" in found["reason"]


@pytest.mark.parametrize("undo", [{"$rewindTo": "m2"}, {"$set": {"messages": [gemini(0, "no")]}}])
def test_what_a_gemini_chat_has_dropped_is_not_counted(stops, undo):
    assert stops([HEADER, *(gemini(n, "no") for n in range(6)), undo]) == [None]


def spans(results, messages=True, tool_content=True, helper=None):
    exporter = InMemorySpanExporter()
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = provider.get_tracer("test")

    def span(operation, **attributes):
        return tracer.start_as_current_span(operation, attributes={"gen_ai.operation.name": operation, **attributes})

    def run_agent(results, helper):
        history = [{"role": "user", "parts": [{"type": "text", "content": "Go"}]}]
        with span("invoke_agent"):
            for number, result in enumerate(results):
                asked = {"type": "tool_call", "id": f"c{number}", "name": "deploy", "arguments": PROD}
                reply = {"role": "assistant", "parts": [asked]}
                content = {"gen_ai.input.messages": json.dumps(history), "gen_ai.output.messages": json.dumps([reply])}
                with span("chat", **(content if messages else {})):
                    answer = {"type": "tool_call_response", "id": asked["id"], "response": result}
                    history += [reply, {"role": "tool", "parts": [answer]}]
                named = {"gen_ai.tool.name": "deploy", "gen_ai.tool.call.id": asked["id"]}
                content = {"gen_ai.tool.call.arguments": json.dumps(PROD), "gen_ai.tool.call.result": result}
                with span("execute_tool", **named, **(content if tool_content else {})) as tool:
                    if result == "no":
                        tool.set_status(StatusCode.ERROR, result)
                    if helper and number == 0:
                        run_agent(helper, None)

    run_agent(results, helper)
    return exporter.get_finished_spans()


def as_otlp(finished):
    listed = [
        {
            "name": span.name,
            "traceId": f"{span.context.trace_id:032x}",
            "spanId": f"{span.context.span_id:016x}",
            "parentSpanId": f"{span.parent.span_id:016x}" if span.parent else "",
            "startTimeUnixNano": str(span.start_time),
            "attributes": [{"key": key, "value": {"stringValue": value}} for key, value in span.attributes.items()],
            "status": {"code": span.status.status_code.value, "message": span.status.description},
        }
        for span in finished
    ]
    return [{"resourceSpans": [{"scopeSpans": [{"spans": batch}]}]} for batch in (listed[:5], listed[5:])]


@pytest.mark.parametrize("content", [{}, {"messages": False}, {"tool_content": False}], ids=str)
@pytest.mark.parametrize(
    "saved",
    [
        as_otlp,
        lambda finished: "\n".join(span.to_json() for span in finished),
        lambda finished: json.dumps([json.loads(span.to_json()) for span in finished], indent=1),
    ],
    ids=["otlp", "console", "list"],
)
def test_genai_spans_give_a_run_for_each_agent(stops, saved, content):
    assert stops(saved([*spans(FINE, helper=LOOP, **content), *spans(["same"] * 6, **content)])) == [None, 2, 2]


def without_results(run):
    return {"messages": [message for message in run["messages"] if message["role"] != "tool"]}


@pytest.mark.parametrize(
    ("saved", "lack"),
    [
        (lambda: [openai_run("chat", [])], "saw no tool calls"),
        (lambda: [HEADER], "saw no tool calls"),
        (lambda: [without_results(openai_run("", LOOP))], "saw no results of its 6"),
        (lambda: as_otlp(spans(LOOP, messages=False, tool_content=False)), "saw no results of its 6"),
        (lambda: "\n".join([json.dumps(HEADER), json.dumps(gemini(0, "ok")), '{"id": "m1", "ty']), "could not read 1"),
    ],
)
def test_a_run_that_could_not_be_judged_is_not_called_clean(scanned, saved, lack):
    _, (found,), err = scanned(saved())
    assert found["note"].startswith(lack) and lack in err
    assert "1 of the others could not be judged" in scanned(saved(), as_json=False)[1]


@pytest.mark.parametrize(
    "saved",
    [
        [{"event": "step", "n": n} for n in range(200)],
        "tool,result\n" + "deploy,no\n" * 200,
        json.dumps({"history": [{"act": "deploy"}] * 200}, indent=1),
        [{"resourceSpans": [{"scopeSpans": [{"spans": [{"name": "GET /", "traceId": "a", "spanId": "b"}]}]}]}],
    ],
    ids=["lines", "csv", "object", "other spans"],
)
def test_an_unknown_format_gets_one_line_that_lists_the_known_ones(scanned, saved):
    status, out, err = scanned(saved, as_json=False)
    assert (status, out, err.count("\n")) == (2, "", 1) and "Gemini CLI" in err and "ATIF" in err
