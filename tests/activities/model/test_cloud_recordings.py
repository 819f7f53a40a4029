"""Real replies of Gemini and Converse are read as their vendors' SDKs read them, and go back as they did."""

import base64
import gzip
import json

import pytest
from botocore.eventstream import EventStreamBuffer
from botocore.parsers import EventStreamJSONParser, RestJSONParser
from google.genai import types

from headway._setup.endpoint import Endpoint
from headway._setup.providers import Model, Provider
from headway._types.completion import Completion
from headway._types.prompt import Exchange, Prompt, ToolOutput, UserText
from headway._types.records import Reply, ToolCall
from headway.activities.model.dialects import dialect_of
from tests.activities.model import judges
from tests.activities.model.test_cloud_dialects import read
from tests.rig import SHARED

RECORDINGS = SHARED / "providers/cloud-recordings.jsonl.gz"
STAND_IN = base64.b64encode(b"skip_thought_signature_validator").decode()


def by_google(row, body):
    text = body.decode()
    chunks = [line[5:] for line in text.splitlines() if line.startswith("data:")] or [text]
    # The SDK, too, drops the fields that it does not know.
    responses = [types.GenerateContentResponse._from_response(response=json.loads(each), kwargs={}) for each in chunks]
    calls = [(each.name, each.args or {}) for response in responses for each in response.function_calls or ()]
    usage = responses[-1].usage_metadata
    return "".join(response.text or "" for response in responses), calls, usage.total_token_count


def by_botocore(row, body):
    if not row["url"].endswith("-stream"):
        shape = judges.converse_stream().service_model.operation_model("Converse").output_shape
        parsed = RestJSONParser().parse({"body": body, "headers": {}, "status_code": 200}, shape)
        blocks = parsed["output"]["message"]["content"]
        cited = [block.get("citationsContent", {}).get("content", [block]) for block in blocks]
        text = "".join(part.get("text", "") for parts in cited for part in parts)
        uses = [block["toolUse"] for block in blocks if "toolUse" in block]
        usage = parsed["usage"]
    else:
        frames = EventStreamBuffer()
        frames.add_data(body)
        shape = judges.converse_stream().output_shape.members["stream"]
        events = [EventStreamJSONParser().parse(frame.to_response_dict(), shape) for frame in frames]
        deltas = [event["contentBlockDelta"] for event in events if "contentBlockDelta" in event]
        text = "".join(each["delta"].get("text", "") for each in deltas)
        uses = []
        for start in (event["contentBlockStart"] for event in events if "contentBlockStart" in event):
            own = [each["delta"] for each in deltas if each["contentBlockIndex"] == start["contentBlockIndex"]]
            if "toolUse" in start["start"]:
                arguments = "".join(delta["toolUse"]["input"] for delta in own)
                uses.append({**start["start"]["toolUse"], "input": json.loads(arguments or "{}")})
        usage = events[-1]["metadata"]["usage"]
    calls = [(use["name"], use["input"]) for use in uses if use.get("type") != "server_tool_use"]
    return text, calls, usage["totalTokens"]


def sent_back(endpoint, got):
    dialect = dialect_of(endpoint)
    asked = (UserText("Go"),)
    calls = [
        ToolCall(id="x", name=each.name, written=json.loads(each.arguments or "{}"), arguments={}, wire_id=each.wire_id)
        for each in got.calls
    ]
    prefix = dialect.render(Prompt("", asked), endpoint).prefix
    reply = Reply(step=1, model=endpoint.name, text=got.text, calls=calls, native=got.native, prefix=prefix)
    exchange = Exchange(Reply.model_validate_json(reply.model_dump_json()), (ToolOutput("r", False),) * len(calls))
    return dialect.render(Prompt("", (*asked, exchange)), endpoint).body


def last_reply_in(body):
    """Its calls and its signed parts, in order. A signature is given with the kind of part that carries it."""
    replies = [each for each in body.get("contents") or body["messages"] if each["role"] != "user"]
    found = []
    for part in (replies[-1].get("parts") or replies[-1]["content"]) if replies else ():
        reasoning = part.get("reasoningContent", {})
        signature = part.get("thoughtSignature") or reasoning.get("reasoningText", {}).get("signature")
        signature = (signature or reasoning.get("redactedContent", "")).replace("-", "+").replace("_", "/")
        if use := part.get("toolUse"):
            found.append((use["name"], use["input"], use["toolUseId"]))
        if function := part.get("functionCall"):
            found.append((function["name"], function.get("args", {})))
        if signature and signature != STAND_IN:
            found.append((signature, "functionCall" in part, reasoning.get("reasoningText", {}).get("text")))
    return found


@pytest.mark.skipif(not RECORDINGS.exists(), reason="the recordings are kept outside the project")
def test_recorded_replies_are_read_as_the_sdks_read_them_and_go_back_as_they_did():
    rows = [*map(json.loads, gzip.decompress(RECORDINGS.read_bytes()).splitlines())]
    checked = 0
    returned = 0
    for row, following in zip(rows, [*rows[1:], None], strict=True):
        if row["status"] != 200:
            continue
        content_type = row["headers"]["content-type"]
        body = base64.b64decode(row["body"]) if "amazon" in content_type else row["body"].encode()
        endpoint = Endpoint("p", "m", Provider(base_url="http://127.0.0.1", dialect=row["dialect"]), Model())
        reader = dialect_of(endpoint).StreamReader()
        text, calls, tokens = (by_google if row["dialect"] == "gemini" else by_botocore)(row, body)
        got = read(reader, content_type, body)
        if not (text or calls):  # It is blocked, or holds only a picture.
            assert not isinstance(got, Completion) or not (got.text or got.calls), row["source"]
            continue
        assert [(each.name, json.loads(each.arguments or "{}")) for each in got.calls] == calls, row["source"]
        assert (got.text, reader.tokens.input + reader.tokens.output) == (text, tokens), row["source"]
        ours = sent_back(endpoint, got)
        (judges.check_gemini if row["dialect"] == "gemini" else judges.check_converse)(ours)
        checked += 1
        if following and following["source"] == row["source"] and last_reply_in(following["request"]):
            assert last_reply_in(ours) == last_reply_in(following["request"]), row["source"]
            returned += 1
    print(checked, "read,", returned, "sent back")
    assert checked > 300 and returned > 100
