"""Mutates real inputs, as JSON and as bytes, for the code that reads what models and other agents write.

Run it with `python -m tests.fuzz TARGET SECONDS [SEED]`.
"""

import contextlib
import gzip
import io
import json
import random
import struct
import sys
import tempfile
import time
import traceback
import zlib
from functools import cache
from pathlib import Path

from headway._cli import scan
from headway._setup.config import Config
from headway._types.completion import Completion, RawCall
from headway._types.operations import Replied
from headway._types.prompt import Exchange, Prompt, UserText
from headway._types.records import Received, Reply
from headway._types.settings import Thresholds
from headway.activities.model.dialects import anthropic, converse, gemini, openai, responses
from headway.activities.model.dialects.reading import StreamError
from headway.policies.models import repair, replies
from headway.policies.models.classify import classify
from headway.testing import Response, _wire
from tests.cli.test_scan import RUNS, atif
from tests.rig import SHARED

ODD = [
    None,
    True,
    0,
    -1,
    2**70,
    1e308,
    0.5,
    "",
    " ",
    "0",
    "\0",
    "\ud83d",
    "<think>",
    "é" * 300,
    [],
    {},
    [[]],
    [None],
    [{}],
]
NOISE = [
    b"\n",
    b"\r",
    b"\n\n",
    b'"',
    b"\\",
    b"{",
    b"}",
    b"[" * 3000,
    b",",
    b"\xff",
    b"\xef\xbb\xbf",
    b"NaN",
    b"data: ",
    b"'",
]
DIALECTS = {"openai": openai, "anthropic": anthropic, "responses": responses, "gemini": gemini, "converse": converse}
REPLY = Response(reasoning="Let me see.", text="Looking now.", calls=(("look", {"n": 1}), ("look", {"n": [2]})))


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def mutated(chance, value):
    """Swaps, drops or repeats some of its parts."""
    value = json.loads(json.dumps([value]))
    for _ in range(chance.randint(1, 3)):
        (holder, key), (other, other_key) = chance.choices(list(places(value)), k=2)
        if (move := chance.random()) < 0.75 or holder is value:
            holder[key] = json.loads(json.dumps(chance.choice(ODD) if move < 0.55 else other[other_key]))
        elif move < 0.9 or isinstance(holder, dict):
            del holder[key]
        else:
            holder.insert(key, json.loads(json.dumps(holder[key])))
    return value[0]


def damaged(chance, data):
    at = chance.randint(0, len(data))
    return chance.choice(
        [data, data, data, data[:at], data[:at] + chance.choice(NOISE) + data[at + chance.randint(0, 9) :]]
    )


def payloads(stream):
    lines = (line[5:].strip() for line in stream.splitlines() if line.startswith("data:"))
    return [json.loads(line) for line in lines if line.startswith("{")]


@cache
def streams():
    as_text = [name for name in DIALECTS if name != "converse"]
    found = [(name, payloads("".join(getattr(_wire, f"{name}_events")(REPLY, 1, 9)))) for name in as_text] * 20
    found += [
        ("openai", [json.loads(_wire.openai_whole(REPLY, 1, 9))]),
        ("responses", [_wire.responses_whole(REPLY, 1, 9)]),
    ]
    if (path := SHARED / "providers/recordings.jsonl.gz").exists():
        for recording in map(json.loads, gzip.decompress(path.read_bytes()).splitlines()):
            for body in (holder[key] for holder, key in places(recording)):
                if isinstance(body, str) and body.startswith(("data:", "event:")):
                    name = "anthropic" if "message_start" in body else "responses" if '"response.' in body else "openai"
                    found.append((name, (events := payloads(body))[:15] + events[15:][-15:]))
    return found


def read_stream(name, chunks):
    reader = DIALECTS[name].StreamReader()
    splitter = reader.splitter("text/event-stream" if name != "converse" else "")
    try:
        for event in [*(event for chunk in chunks for event in splitter.feed(chunk)), *splitter.close()]:
            assert all(isinstance(piece.text, str) for piece in reader.read(event))
    except StreamError as error:
        return classify(200, {}, str(error), 0)
    except ValueError:
        return None
    return reader.completion()


def stream(chance):
    name, events = chance.choice(streams())
    events = events if isinstance(events := mutated(chance, events), list) else [events]
    data = damaged(chance, "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode())
    yield name, data
    check_stream(chance, name, data)


def mutated_frame(chance, frame):
    """Sometimes changes the frame's headers or payload, and gives it checksums that are right."""
    headers_end = 12 + int.from_bytes(frame[4:8])
    headers = frame[12:headers_end]
    payload = frame[headers_end:-4]
    move = chance.random()
    if move < 0.15:
        payload = damaged(chance, json.dumps(mutated(chance, json.loads(payload))).encode())
    elif move < 0.18:
        at = chance.randrange(len(headers))
        headers = headers[:at] + chance.randbytes(1) + headers[at + chance.choice([0, 1, 1, 99]) :]
    lengths = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message = lengths + zlib.crc32(lengths).to_bytes(4) + headers + payload
    return message + zlib.crc32(message).to_bytes(4)


def frames(chance):
    reply = chance.choice([REPLY, Response(reasoning="Hm.", text="Done.")])
    sent = [frame for frame in _wire.converse_events(reply, 1, 9) for _ in range(chance.choice([0, 2, *[1] * 30]))]
    yield (data := damaged(chance, b"".join(mutated_frame(chance, frame) for frame in sent)))
    check_stream(chance, "converse", data)


def check_stream(chance, name, data):
    """However it is cut, it reads the same. What it gives can be stored, and sent back."""
    cut = chance.randint(0, len(data))
    read = read_stream(name, [data])
    assert repr(read) == repr(read_stream(name, [data[:cut], data[cut:]]))
    if isinstance(read, Completion):
        replies.judge(read, None)
        received = Received(completion=read, answer=Replied(), after=0, size=0, input_tokens=None)
        read = Received.model_validate_json(received.model_dump_json()).completion
        prompt, endpoint = Prompt("", (UserText("Go"),), (), 100), _endpoint(name)
        prefix = DIALECTS[name].render(prompt, endpoint).prefix
        own = {"text": read.text, "reasoning": read.reasoning, "native": read.native, "prefix": prefix}
        if not read.calls:
            items = (*prompt.items, Exchange(Reply(step=1, model="p/m", **own), ()), UserText("More"))
            json.dumps(DIALECTS[name].render(Prompt("", items, (), 100), endpoint).body)
    elif read:
        read.model_dump_json()


@cache
def _endpoint(dialect):
    return Config(providers={"p": {"base_url": "http://127.0.0.1:1", "dialect": dialect}}).endpoint("p/m")


@cache
def transcripts():
    claude = [
        {"type": m["role"], "uuid": str(n), "message": {"id": str(n), **m}} for n, m in enumerate(RUNS[2]["messages"])
    ]
    codex = [
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Go"}]},
        {"type": "function_call", "name": "shell", "call_id": "c", "arguments": '{"command": ["ls"]}'},
        {"type": "function_call_output", "call_id": "c", "output": "Exit code: 1\nno"},
        {"type": "token_count", "info": {"last_token_usage": {"input_tokens": 3}}},
    ]
    parts = [{"part_kind": "text", "content": "a"}, {"part_kind": "tool-call", "tool_name": "t", "args": {"n": 1}}]
    pydantic_ai = [{"kind": "response", "parts": parts}, {"kind": "request", "parts": [{"part_kind": "tool-return"}]}]
    langchain = [
        {"type": "ai", "data": {"content": [{"text": "a"}], "tool_calls": [{"id": "c", "name": "t", "args": {}}]}},
        {"lc": 1, "id": ["ToolMessage"], "kwargs": {"tool_call_id": "c", "content": "no", "status": "error"}},
    ]
    whole = [
        *RUNS,
        atif(3, subagent_trajectories=[atif(1)], continued_trajectory_ref="x"),
        pydantic_ai * 3,
        langchain * 3,
    ]
    return [*([run] for run in whole), claude, [{"type": "response_item", "payload": item} for item in codex * 3]]


def transcript(chance):
    """A run is scanned or skipped, and nothing else happens."""
    lines = lines if isinstance(lines := mutated(chance, chance.choice(transcripts())), list) else [lines]
    yield (data := damaged(chance, "\n".join(map(json.dumps, lines)).encode()))
    with tempfile.NamedTemporaryFile() as file, contextlib.redirect_stderr(io.StringIO()):
        Path(file.name).write_bytes(data)
        for run_id, found in scan._findings(file.name, set(), Thresholds(), (), scan._Skipped()):
            with contextlib.redirect_stdout(io.StringIO()):
                scan._print(run_id, found, chance.random() < 0.5)


SCHEMA = {
    "type": "object",
    "required": ["path"],
    "$defs": {"Row": {"type": "object", "properties": {"n": {"type": "integer"}, "next": {"$ref": "#/$defs/Row"}}}},
    "properties": {
        "path": {"type": "string"},
        "rows": {"type": "array", "items": {"$ref": "#/$defs/Row"}},
        "limit": {"anyOf": [{"type": "number"}, {"type": "null"}]},
        "all": {"type": ["boolean", "null"]},
    },
}
CALLS = [
    {"path": "a, b]", "rows": [{"n": 1, "next": {"n": "2", "next": None}}], "limit": "1.5", "all": "true"},
    {"arguments": '{"path": 7, "rows": "[{\\"n\\": 1},]"}'},
]


def arguments(chance):
    """A call is refused in words, or becomes plain JSON. One that is sound is never changed."""
    written, schema = mutated(chance, chance.choice(CALLS)), chance.choice([SCHEMA, mutated(chance, SCHEMA)])
    spelled = chance.choice([json.dumps, repr, lambda value: f"```json\n{json.dumps(value)[:-1]},}}\n```"])(written)
    yield (text := damaged(chance, spelled.encode(errors="replace")).decode(errors="replace")), schema
    try:
        read = replies.arguments_of(RawCall("", "tool", text))
    except ValueError:
        return
    assert read == written or text != json.dumps(written) or not isinstance(written, dict) or "\\ud83d" in text
    if isinstance(schema, dict):
        json.dumps(repair.arguments(read, schema), allow_nan=False)


TARGETS = {target.__name__: target for target in (stream, frames, transcript, arguments)}


def faults(target, seed, goes_on):
    """Gives how many inputs it tried, and the first for each place that failed."""
    chance, count, found = random.Random(seed), 0, {}
    while goes_on(count):
        trial, count = TARGETS[target](chance), count + 1
        given = next(trial)
        try:
            next(trial, None)
        except Exception as error:
            frames = [
                frame for frame in traceback.extract_tb(error.__traceback__) if "site-packages" not in frame.filename
            ]
            found.setdefault(
                f"{type(error).__name__} in {frames[-1].name}:{frames[-1].lineno}", (str(error)[:200], given)
            )
    return count, found


if __name__ == "__main__":
    deadline = time.monotonic() + float(sys.argv[2])
    tried, failed = faults(sys.argv[1], int([*sys.argv, 1][3]), lambda _: time.monotonic() < deadline)
    print(
        f"{tried:,} inputs, and {len(failed)} fault(s)",
        *(f"{at}: {what!r:.3000}" for at, what in failed.items()),
        sep="\n",
    )
    sys.exit(bool(failed))
