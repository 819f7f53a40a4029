"""What has one reading is repaired. The model is corrected for the rest, and an honest answer is left alone."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import headway
from headway._setup.config import Config
from headway.activities.model.dialects import openai
from headway.policies.models import slips
from headway.testing import Response, call
from tests.activities.model.test_wire import read, stream
from tests.rig import account, agent

CALL = '{"name": "tag", "arguments": {"names": ["a"]}}'


def tag(names: list[str], label: str = "none", limit: int | None = 3, either: str | list[str] = "") -> str:
    return json.dumps([names, label, limit, either])


@pytest.mark.parametrize(
    ("name", "written", "ran_with"),
    [
        ("tag", {"names": '["a","b"]'}, [["a", "b"], "none", 3, ""]),
        ("tag", {"names": [1], "label": None, "limit": None}, [["1"], "none", None, ""]),
        ("tag", json.dumps(json.dumps({"names": [], "label": 12})), [[], "12", 3, ""]),
        ("functions.Tag", {"arguments": {"names": []}}, [[], "none", 3, ""]),
        ("tag", '{"names": ["a,]",],}', [["a,]"], "none", 3, ""]),
        ("tag", "{'names': ['a'], 'limit': None}", [["a"], "none", None, ""]),
        ("tag", {"names": "[]", "label": '["x"]', "either": '["y"]'}, [[], '["x"]', 3, '["y"]']),
        ("tag", {"names": "a, b"}, None),
        ("tag", {"names": [], "label": 1.10}, None),
        ("tag", {"names": None}, None),
        ("tag", '{"names": ["a"', None),
    ],
)
async def test_a_call_with_one_reading_is_repaired_before_it_is_signed(scripted, connect, name, written, ran_with):
    a = scripted(Response(calls=((name, written),)), "Done.")
    async with connect(agent(tag), a=a) as client:
        (row,) = (await account(client, await client.run("default", "Go"))).calls
    assert (json.loads(row.result) == ran_with == [*row.arguments.values()]) if ran_with else row.runs == 0


@pytest.mark.parametrize(
    "text",
    [
        *(f"<tool_call>\n{CALL}\n</tool_call>", f"Let me do that.\n<tool_call>{CALL}", CALL, f"```json\n{CALL}\n```"),
        *(f"[TOOL_CALLS][{CALL}]", "<function=tag><parameter=names>[]</parameter></function>", '[tag(names=["a"])]'),
        '<function_calls><invoke name="tag"></invoke></function_calls>',
        *(f"I will tag it.\n{CALL}", f"Let me tag it.\n```json\n{CALL}\n```", "<tag>\n<names>a</names>\n</tag>"),
        *(
            'tag("a")',
            'Action: tag\nAction Input: {"names": []}',
            "```tool_code\nprint(default_api.tag(names=[]))\n```",
        ),
    ],
)
def test_a_call_written_as_text_is_no_answer(text):
    assert slips.is_call_as_text(text, ["tag"]) and not slips.is_call_as_text(text, ["other"])


@pytest.mark.parametrize(
    "text",
    [
        f"Qwen writes <tool_call>{CALL}</tool_call> when it calls a tool.",
        f"It looks like this:\n```\n<tool_call>{CALL}</tool_call>\n```",
        "Use `<function=tag>` (see the manual)",
        '{"name": "tag", "count": 3}',
        "I called tag(names=[]) for you.",
        "The model wrote <tool_call> in its text, so tag never ran (see the log)",
        f"Qwen writes <tool_call>{CALL}</tool_call> to call it (see [the manual](manual.md))",
        f"A call of it looks like this:\n```json\n{CALL}\n```",
    ],
)
def test_an_answer_that_talks_about_markup_is_left_alone(text):
    assert not slips.is_call_as_text(text, ["tag"])


async def test_a_model_that_writes_a_call_as_text_is_corrected(scripted, connect):
    a = scripted(f"<tool_call>{CALL}</tool_call>", call("tag", names=["a"]), "Tagged.")
    async with connect(agent(tag), a=a) as client:
        assert (await client.run("default", "Go")).output == "Tagged." and "as text" in a.requests[1].last_message


@given(
    st.sampled_from(["<think>Hm, a < b.</think>\n\n", "\n<think>\nHm, a < b.</think>", "Hm, a < b.\n</think>\n"]),
    st.integers(1, 9),
)
def test_a_thought_in_tags_is_reasoning_however_it_streams(thought, size):
    text = f"{thought}Use <think> tags."
    got = read(openai.StreamReader(), stream(*({"content": text[at : at + size]} for at in range(0, len(text), size))))
    assert (got.text, got.thoughts.strip()) == ("Use <think> tags.", "Hm, a < b.")


@pytest.mark.parametrize(
    "text",
    [
        "<th",
        "<thead> is HTML.",
        "It opens with <think> and closes with </think>\n\nThat is all.",
        "It ends with the tag </think>\n\nStrip that.",
        "<think> is the tag that opens it.",
        "<thinking> opens it, and </thinking> closes it.",
    ],
)
def test_text_that_only_looks_like_a_thought_stays(text):
    assert read(openai.StreamReader(), stream(*({"content": character} for character in text))).text == text


async def test_an_echo_of_headways_words_is_no_answer_and_an_agent_can_do_without_its_tools(scripted, connect):
    def script(request):
        if "own words" in request.last_message:
            return f"I could not do it. I was told: {request.results[-1][:40]}"
        return request.results[-1] if "Denied" in str(request.results) else call("tag", names=[])

    a = scripted(script)
    async with connect(agent(tag, control_tools="never"), a=a) as client:
        assert (await client.run("default", "Go")).output.startswith("I could not do it.")
    assert all(request.tools == ["tag"] for request in a.requests) and "mark_blocked" not in str(a.requests[-1].body)


async def test_by_default_a_local_model_gets_only_its_own_tools_and_words(scripted, connect):
    a = scripted()
    async with connect(agent(tag, instructions="Tag."), a=a) as client:
        await client.run("default", "Go")
    assert (a.requests[0].tools, a.requests[0].messages[0]["content"]) == (["tag"], "Tag.")
    assert not Config().endpoint("anthropic/m").may_be_small


@pytest.mark.parametrize(
    ("last", "limits", "expected"),
    [
        ("See above.", {}, "The key is in the shed."),
        ("x", {"max_steps": 1}, "The key is in the shed."),
        ("The shed.", {}, None),
    ],
)
async def test_a_parent_gets_its_sub_agents_findings(scripted, connect, last, limits, expected):
    found = Response(text="The key is in the shed.", calls=(("tag", {"names": []}),))
    a = scripted(
        lambda r: (
            (last if r.results else found) if "tag" in r.tools else "Ok." if r.results else call("finder", task="?")
        )
    )
    async with connect(agent(subagents=[headway.Agent(name="finder", tools=[tag], limits=limits)]), a=a) as client:
        await client.run("default", "Go")
    assert expected in a.requests[-1].results[0] if expected else a.requests[-1].results == [last]


@pytest.mark.parametrize("dialect", ["openai", "anthropic", "responses"])
@pytest.mark.parametrize("thought", ["<think>The answer is 42", Response(reasoning=f"<tool_call>{CALL}</tool_call>")])
async def test_a_thought_with_nothing_after_it_is_no_answer(scripted, connect, dialect, thought):
    a = scripted(call("tag", names=[]), thought, "<think> so, 42</think>\n\nIt is 42.", dialect=dialect)
    async with connect(agent(tag), a=a) as client:
        assert (await client.run("default", "Go")).output == "It is 42."


@pytest.mark.parametrize("text", ['Here you go: {"n": 1}', '<think>Hm.</think>```JSON\n{"n": 1}\n```'])
async def test_a_typed_answer_may_have_a_lead_in(scripted, connect, text):
    async with connect(agent(output=dict[str, int]), a=scripted(text)) as client:
        assert (await client.run("default", "Go")).output == {"n": 1}
