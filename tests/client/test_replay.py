"""Replaying recorded conversations with today's agent."""

import json

import pytest

import headway
from headway.testing import bad_key, call, calls, outage, reply
from tests.driving import picture
from tests.rig import agent, is_well_formed


class Shop:
    def __init__(self):
        self.runs = []

        @headway.tool(effect="read")
        def look(order: str) -> str:
            self.runs.append(order)
            return f"{order} is broken"

        def refund(order: str) -> str:
            self.runs.append(order)
            return f"refunded {order}"

        self.tools = look, refund


LOOK = calls(call("look", order="A"), call("look", order="B"))
RECORDED = [LOOK, call("refund", order="A"), "Refunded.", "You are welcome."]


@pytest.fixture
async def recorded(scripted, connect):
    """A client, with a conversation of two turns in its store, and a second model to replay it with."""
    shop = Shop()
    old = scripted(*RECORDED)
    new = scripted()
    async with connect(agent(*shop.tools), a=old, b=new) as client:
        await client.run("default", "Refund A", conversation="c", context={"tenant": "acme"}, files=[picture(1)])
        await client.run("default", "Thanks", conversation="c")
        before = await client.usage(), await client.history("c")
        shop.runs.clear()
        yield client, shop, old, new
        assert shop.runs == [] and (await client.usage(), await client.history("c")) == before


async def test_each_step_is_asked_from_its_recorded_context_by_todays_agent(recorded):
    client, shop, old, new = recorded
    new.play(calls(call("look", order="B"), call("look", order="A")), RECORDED[1], "All done.", "Gladly.")
    todays = headway.Agent(name="v2", models=["b/m"], tools=shop.tools, instructions=lambda run: f"For {run.context}")
    seen = []
    first, second = await client.replay("c", agent=todays, on_turn=seen.append)
    assert seen == [first, second] and first.same and second.same
    assert (first.message, first.recorded_answer, first.replayed_answer) == ("Refund A", "Refunded.", "All done.")
    assert [(r.user_messages, r.results) for r in new.requests] == [(r.user_messages, r.results) for r in old.requests]
    assert "For {'tenant': 'acme'}" in new.requests[0].messages[0]["content"]
    assert first.replayed_usage.model_requests == 3 and first.replayed_usage.total_tokens > 0


@pytest.mark.parametrize(
    ("script", "step", "replayed", "answer"),
    [
        ([LOOK, call("refund", order="B")], 2, ["refund"], None),
        ([LOOK, "No refund."], 2, [], "No refund."),
        ([call("refund", order="A"), lambda request: request.results[-1]], 1, ["refund"], "refunded A"),
        ([*RECORDED[:2], call("refund", order="A")], 3, ["refund"], None),
        ([call("look", order="A")], 1, ["look"], None),
    ],
    ids=["other arguments", "answers early", "skips a step", "repeats a write", "loops"],
)
async def test_the_first_difference_is_reported_with_both_answers(recorded, script, step, replayed, answer):
    client, _, _, new = recorded
    new.play(*script)
    first, _ = await client.replay("c", models=["b/m"])
    assert (first.same, first.difference.step, first.replayed_answer) == (False, step, answer)
    assert [each.tool for each in first.difference.replayed] == replayed and all(map(is_well_formed, new.requests))


async def test_a_new_default_is_no_difference(recorded):
    client, shop, _, new = recorded

    def refund(order: str, notify: bool = True) -> str:
        raise AssertionError

    new.play(*RECORDED)
    todays = agent(shop.tools[0], refund, models=["b/m"])
    assert all(each.same for each in await client.replay("c", agent=todays))


async def test_a_blip_is_retried_and_a_failure_is_never_the_same(recorded):
    client, _, _, new = recorded
    new.play(outage(), *RECORDED[:3], bad_key())
    first, second = await client.replay("c", models=["b/m"])
    assert first.same and (second.same, second.difference) == (False, None) and "b/m: auth" in second.error


async def test_before_request_still_decides_which_models_see_a_conversation(recorded):
    client, shop, _, new = recorded

    class Residency(headway.Hooks):
        def before_request(self, run, model):
            raise headway.Refused("not there")

    first, _ = await client.replay("c", agent=agent(*shop.tools, models=["b/m"], hooks=[Residency]))
    assert first.error == "b/m: a hook refused it" and new.requests == []


async def test_a_compacted_conversation_is_replayed_with_its_summary(scripted, connect):
    model = scripted(
        "One.",
        "The summary.",
        reply("The second answer is long enough to be continued, since it is cut", finish="length"),
        " off.",
    )
    async with connect(agent(limits={"keep_recent": 0}), a=model) as client:
        await client.run("default", "Old words " * 300, conversation="c")
        await client.compact("default", "c")
        await client.run("default", "Next", conversation="c")
        model.play("Again.")
        comparisons = await client.replay("c")
    assert [each.same for each in comparisons] == [True, True] and model.requests[-1].body == model.requests[2].body


@pytest.mark.parametrize(
    "content", [b"", b"[]", b"\xff\xfe\xfd", b'{"format": "headway-recording", "version": 2}', None]
)
async def test_a_file_that_is_no_recording_is_refused_by_name(scripted, connect, tmp_path, content):
    if content is not None:
        (tmp_path / "bad.json").write_bytes(content)
    async with connect(agent(), a=scripted()) as client:
        with pytest.raises(headway.InvalidInput, match=r"bad\.json"):
            await client.replay(tmp_path / "bad.json")


@pytest.mark.slow
def test_a_saved_recording_is_replayed_with_no_store_and_no_server(scripted, laptop, tmp_path):
    model = scripted(call("list_files"), "Two files.")
    laptop.configure(model, 'tools = ["list_files"]')
    (laptop.folder / "chart.png").write_bytes(picture(1).data)
    laptop.json("run", "What is here?", "--conversation", "c", "--file", "chart.png")
    model.play(call("list_files"), "Some files.")
    done = laptop.run("replay", "c", "--save", "saved.json")
    assert done.returncode == 0 and "Replayed 1 of 1." in done.stderr
    assert "Recorded answer: Two files.\n  Replayed answer: Some files." in done.stdout
    saved = laptop.folder / "saved.json"
    saved.write_bytes(saved.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    nowhere = {"HEADWAY_HOME": str(tmp_path / "empty"), "TEMPORAL_ADDRESS": "127.0.0.1:1"}
    model.play("I will not look.")
    (comparison,) = laptop.json("replay", "saved.json", env=nowhere, status=1)
    assert comparison["difference"]["replayed"] == [] and not (tmp_path / "empty").exists()
    assert "data:image/png" in json.dumps(model.requests[-1].body)
    model.play(bad_key())
    assert laptop.run("replay", "saved.json", env=nowhere).returncode == 2


async def test_a_replayed_answer_passes_on_answer_as_the_recorded_one_did(recorded):
    client, shop, _, new = recorded

    class Scrub(headway.Hooks):
        def on_answer(self, run, text):
            return text.replace("4242", "[card]")

    new.play(*RECORDED[:2], "Refunded to 4242.")
    first, _ = await client.replay("c", agent=agent(*shop.tools, models=["b/m"], hooks=[Scrub]))
    assert first.replayed_answer == "Refunded to [card]."


async def test_a_conversation_with_nothing_to_replay_does_not_pass_for_the_same(scripted, connect):
    async with connect(agent(), a=scripted()) as client:
        await client.import_messages(
            "default", "c", [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hi"}]
        )
        with pytest.raises(headway.InvalidInput, match="nothing to replay"):
            await client.replay("c")
