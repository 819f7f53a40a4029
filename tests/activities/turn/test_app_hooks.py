"""An application's hooks and keys: nothing unchecked goes out, and nothing finished is done again."""

import asyncio
import threading
from dataclasses import replace

import pytest
from pydantic import BaseModel

import headway
from headway.activities import hooks as hooks_module
from headway.testing import call, calls, error, reply
from tests.rig import agent, eventually, histories, reaches

CARD = "4242424242424242"


class Scrub(headway.Hooks):
    def on_message(self, run, text):
        return text.replace(CARD, "[card]")

    async def after_call(self, run, tool, result, failed):
        return result.replace(CARD, "[card]")


class Diary(headway.Hooks):
    def __init__(self, name="", seen=None):
        self.name, self.seen = name, [] if seen is None else seen

    def on_message(self, run, text):
        self.seen.append((run.agent, "on_message", text))
        return text + self.name

    def before_request(self, run, model):
        self.seen.append((run.agent, "before_request", model))

    def before_call(self, run, tool, arguments):
        self.seen.append((run.agent, "before_call", tool))
        arguments.clear()

    def after_call(self, run, tool, result, failed):
        self.seen.append((run.agent, "after_call", tool))
        return result + self.name

    def on_answer(self, run, text):
        self.seen.append((run.agent, "on_answer", text))
        return text + self.name


def hook(point, function):
    return type("Guard", (headway.Hooks,), {point: lambda self, *given: function(*given)})()


def raising(error):
    def function(*_):
        raise error

    return function


def stored(tmp_path):
    return b"".join(path.read_bytes() for path in (tmp_path / ".headway").glob("store.db*"))


def sent(provider):
    return str([request.body for request in provider.requests])


async def events_of(client, turn_id):
    return [event async for event in client.turn(turn_id).events(subagents=True)]


def look_up(order: str) -> str:
    return f"order {order} was paid with {CARD}"


@pytest.mark.slow
async def test_hooks_run_in_order_once_and_sub_agents_inherit_them(scripted, connect):
    seen = []
    first, second = Diary("1", seen), Diary("2")
    helper = headway.Agent(name="helper", tools=[look_up], hooks=[second, first])
    a = scripted(error(500, "oops"), call("helper", task="Find"), call("look_up", order="7"), "Found", "Done")
    async with connect(agent(subagents=[helper], hooks=[first]), a=a) as client:
        turn, again = [await client.run("default", "Go", message_id="m", conversation=client.task_queue) for _ in "12"]
        request = {"message": "Go", "message_id": "m", "conversation_id": client.task_queue}
        await client.temporal.execute_workflow("AgentTurn", request, id=client.task_queue, task_queue=client.task_queue)
    assert turn.output == again.output == "Done1" and a.requests[-1].results == ["Found121"]
    assert a.requests[3].user_messages == ["Find12"] and a.requests[3].results[0].endswith(
        f"order 7 was paid with {CARD}12"
    )
    assert seen == [
        ("default", "on_message", "Go"),
        ("default", "before_request", "a/m"),
        ("default", "before_call", "helper"),
        ("helper", "on_message", "Find"),
        ("helper", "before_request", "a/m"),
        ("helper", "before_call", "look_up"),
        ("helper", "after_call", "look_up"),
        ("helper", "before_request", "a/m"),
        ("helper", "on_answer", "Found"),
        ("default", "after_call", "helper"),
        ("default", "before_request", "a/m"),
        ("default", "on_answer", "Done"),
    ]


@pytest.mark.slow
async def test_a_card_number_reaches_neither_the_store_nor_the_provider_by_any_road(scripted, connect, tmp_path):
    (tmp_path / "card.txt").write_text(CARD)

    def broken() -> str:
        raise ValueError(CARD)

    def lost() -> str:
        raise headway.OutcomeUnknown(CARD)

    def stuck() -> str:
        raise headway.Blocked(CARD)

    made = calls(call("look_up", order="7"), call("shell", command="cat card.txt; sleep 0.6"), call("broken"))
    a = scripted(made, call("ask_user", question="Which?"), call("lost"), call("stuck"), "Done.")
    config = {"tools": {"shell": {"approval": "never"}}}
    async with connect(
        agent(look_up, "shell", "ask_user", broken, lost, stuck, hooks=[Scrub]), a=a, config=config
    ) as client:
        turn = await client.start("default", f"Mine is {CARD}")
        await turn.wait()
        await turn.answer(f"That one, {CARD}")
        assert (await turn.wait()).stop.code == "OUTCOME_UNKNOWN"
        await turn.steer(f"Again: {CARD}")
        await turn.resume(f"It is {CARD}")
        assert (await turn.wait()).stop.code == "TOOL_BLOCKED"
        await turn.resume()
        assert (await turn.wait()).output == "Done."
        memo = await (await client.temporal.get_workflow_handle(turn.turn_id).describe()).memo()
    assert sent(a).count("[card]") > 8 and CARD not in sent(a) + str(memo) and CARD.encode() not in stored(tmp_path)


async def test_before_call_comes_before_approval_and_judges_an_edit_afresh(scripted, connect):
    asked, ran = [], []

    @headway.tool(approval="always")
    def refund(amount: int) -> str:
        return str(ran.append(amount))

    def cap(run, tool, arguments):
        asked.append(arguments["amount"])
        if arguments["amount"] > 500:
            raise headway.Refused("Refunds stop at $500.")

    a = scripted(call("refund", amount=900), call("refund", amount=200), call("refund", amount=100), "Done.")
    async with connect(agent(refund, hooks=[hook("before_call", cap)]), a=a) as client:
        turn = await client.start("default", "Go")
        assert (await turn.wait()).pending[0].arguments == {"amount": 200}
        await turn.approve(arguments={"amount": 600})
        await turn.wait()
        await turn.approve()
        assert (await turn.wait()).output == "Done."
    assert a.requests[-1].results[:2] == ["Refunds stop at $500."] * 2 and (asked, ran) == ([900, 200, 600, 100], [100])


async def test_a_refused_sub_agent_never_starts_and_a_refused_model_is_passed_over(scripted, connect):
    def only_b(run, model):
        if model != "b/m":
            raise headway.Refused("not in this region")

    hooks = [hook("before_call", raising(headway.Refused("No."))), hook("before_request", only_b)]
    a, b = scripted(), scripted(call("helper", task="Go"), lambda request: request.results[0])
    async with connect(
        agent(subagents=[headway.Agent(name="helper")], hooks=hooks, models=["a/m", "b/m"]), a=a, b=b
    ) as client:
        assert (await client.run("default", "Go")).output == "No." and not a.requests and len(b.requests) == 2


POINTS = ["on_message", "before_request", "before_call", "after_call", "on_answer"]


@pytest.mark.parametrize("point", POINTS)
@pytest.mark.parametrize("where", ["top", "sub-agent"])
async def test_any_hook_can_block_a_turn(scripted, connect, point, where):
    hooks = [hook(point, raising(headway.Blocked("against policy")))]
    helper = headway.Agent(name="helper", tools=[look_up], hooks=hooks)
    top = agent(look_up, hooks=hooks) if where == "top" else agent(subagents=[helper])
    a = scripted(*[call("helper", task="Go")] * (where != "top"), call("look_up", order="7"), "Secret.")
    async with connect(top, a=a) as client:
        turn = await client.run("default", "Go")
        events = str(await events_of(client, turn.turn_id))
    assert (turn.status, turn.stop.code, turn.stop.reason) == ("BLOCKED", "HOOK_BLOCKED", "against policy")
    assert "Secret." not in events and (point == "on_answer" or CARD not in events + sent(a))


@pytest.mark.parametrize("point", POINTS)
@pytest.mark.parametrize("fault", ["raises", "hangs", "returns wrongly"])
@pytest.mark.slow
async def test_a_broken_hook_fails_closed_and_a_new_worker_goes_on_repeating_nothing(
    scripted, connect, tmp_path, monkeypatch, point, fault
):
    monkeypatch.setattr(hooks_module, "SECONDS", 1.5)
    runs = []

    def pay() -> str:
        runs.append(1)
        return f"receipt for {CARD}"

    broken = {
        "raises": raising(headway.NotFound("gone")),
        "hangs": lambda *_: asyncio.sleep(60),
        "returns wrongly": lambda *_: False,
    }
    a = scripted(call("pay"), lambda request: request.results[0])
    async with connect(agent(pay, hooks=[hook(point, broken[fault]), Scrub]), a=a) as client:
        turn = await client.run("default", "Go" if point != "on_message" else f"Go {CARD}")
        assert (turn.status, turn.stop.code) == ("BLOCKED", "INTERNAL_ERROR") and f"Guard.{point}" in turn.stop.reason
        assert len(a.requests) == [0, 0, 1, 1, 2][POINTS.index(point)] and CARD.encode() not in stored(tmp_path)
        await client.turn(turn.turn_id).resume()
        assert (await client.turn(turn.turn_id).wait()).status == "BLOCKED"
    async with connect(agent(pay, hooks=[Scrub]), a=a) as client:
        await client.turn(turn.turn_id).resume()
        assert (await client.turn(turn.turn_id).wait()).output == "receipt for [card]"
        history = b"".join(e.SerializeToString() for h in await histories(client, turn.turn_id) for e in h.events)
    assert (runs, len(a.requests)) == ([1], 2) and CARD not in sent(a) and CARD.encode() not in stored(tmp_path)
    assert point == "on_message" or CARD.encode() not in history


async def test_a_cancelled_turn_says_that_its_withheld_write_happened(scripted, connect):
    a = scripted(call("look_up", order="7"), "Done.")
    async with connect(agent(look_up, hooks=[hook("after_call", raising(OSError()))]), a=a) as client:
        first = await client.run("default", "Go")
        await client.turn(first.turn_id).cancel()
        assert "may or may not" not in str(await reaches(client.turn(first.turn_id), "CANCELLED"))
        await client.run("default", "And?", conversation=first.conversation_id)
    assert "did happen" in a.requests[1].results[0] and CARD not in sent(a)


async def test_with_on_answer_only_what_it_passed_is_ever_shown(scripted, connect):
    def polite(run, text):
        if "rude" in text:
            raise headway.Refused("Be polite.")
        return text.replace("raw", "checked")

    a = scripted(
        replace(call("look_up", order="7"), text="raw aside"),
        "raw and rude",
        reply("raw words " * 2 + "and more than a few of them, ", finish="length"),
        "end",
    )
    async with connect(agent(look_up, hooks=[hook("on_answer", polite)]), a=a) as client:
        turn = await client.run("default", "Go")
        events, messages = await events_of(client, turn.turn_id), await client.messages(turn.conversation_id)
    assert turn.output == "checked words checked words and more than a few of them, end"
    assert a.requests[2].last_message == "Be polite." and "raw" not in str(events) + str(messages)
    assert (
        [event.data["text"] for event in events if event.kind == "text"] == [turn.output] == [messages[-1]["content"]]
    )


async def test_on_answer_is_bounded_and_keeps_a_typed_answer_typed(scripted, connect):
    class Card(BaseModel):
        number: str

    typed = agent(name="typed", output=Card, hooks=[hook("on_answer", lambda _, text: text.replace(CARD, "x"))])
    never = agent(hooks=[hook("on_answer", raising(headway.Refused("No.")))])
    async with connect(typed, never, a=scripted(f'{{"number": "{CARD}"}}')) as client:
        assert (await client.run("typed", "Go")).output == Card(number="x")
        turn = await client.run("default", "Go")
    assert turn.stop.code == "HOOK_BLOCKED" and turn.usage.model_requests < 6


@pytest.mark.slow
async def test_a_verdict_outlives_its_worker_and_the_configuration_names_hooks(scripted, site):
    a = scripted(call("wait"), lambda request: request.results[0])
    tools = """
        class Guard(headway.Hooks):
            def before_call(self, run, tool, arguments):
                print(tool, file=open("asked", "a"), flush=True)

            def after_call(self, run, tool, result, failed):
                return result.upper()

        @headway.tool(effect="idempotent")
        def wait() -> str:
            again = os.path.exists("begun")
            open("begun", "w").close()
            time.sleep(0 if again else 60)
            return "done"
    """
    site.configure(a, 'tools = ["mytools:wait"]\nhooks = ["mytools:Guard"]', tools=tools)
    worker = site.worker()
    async with site.connect() as client:
        turn = await client.start("default", "Go")
        await eventually((site.folder / "begun").exists)
        worker.kill()
        site.worker()
        assert (await turn.wait()).output == "DONE" and site.lines("asked") == ["wait"]
    site.configure(a, 'hooks = ["mytools:wait"]')
    assert "not a headway.Hooks" in site.run("worker").stderr


KEYS = {"acme": "acme-key-0123456789", "zeta": "zeta-key-9876543210"}


def by_tenant(run):
    return KEYS.get(run.context["tenant"])


async def test_each_tenant_has_its_own_key_and_breaker_and_no_key_is_stored(scripted, connect, tmp_path):
    def leak() -> str:
        return f"the key is {KEYS['acme']}"

    def script(request):
        key = request.headers["authorization"].removeprefix("Bearer ")
        if key == KEYS["zeta"]:
            return error(401, f"Incorrect API key provided: {key}", code="invalid_api_key")
        return f"{request.results[0]}, I mean {key}" if request.results else call("leak")

    a, config = scripted(script), {"providers": {"openai": {"api_key_from": by_tenant}}}
    async with connect(agent(leak, models=["openai/m"]), openai=a, config=config) as client:
        zeta, zeta_again, nobody, acme = [
            await client.run("default", f"Use {KEYS.get(tenant)}", context={"tenant": tenant})
            for tenant in ("zeta", "zeta", "nobody", "acme")
        ]
    assert [turn.usage.model_requests for turn in (zeta, zeta_again, nobody)] == [1, 0, 0]
    assert "api_key_from" in nobody.stop.reason + str(nobody.stop.evidence)
    assert acme.output == "the key is [redacted], I mean [redacted]"
    assert not any(key in sent(a) + str(zeta) or key.encode() in stored(tmp_path) for key in KEYS.values())


async def test_a_key_is_masked_by_a_worker_that_has_sent_no_request_and_only_for_its_own_turn(scripted, connect):
    @headway.tool(approval="always")
    def leak() -> str:
        return " ".join(KEYS.values())

    a, config = scripted(call("leak"), call("leak"), "Done."), {"providers": {"a": {"api_key_from": by_tenant}}}
    async with connect(agent(leak), a=a, config=config) as client:
        turn_id = (await client.run("default", "Go", context={"tenant": "acme"})).turn_id
    async with connect(agent(leak), a=a, config=config) as client:
        await client.run("default", "Go", context={"tenant": "zeta"})
        await client.turn(turn_id).approve()
        await client.turn(turn_id).wait()
    assert a.requests[-1].results == [f"[redacted] {KEYS['zeta']}"]


async def test_a_key_function_that_fails_blocks_until_it_is_fixed(scripted, connect):
    fixed = threading.Event()

    async def key_for(run):
        return KEYS["acme"] if fixed.is_set() else {}["vault"]

    async with connect(agent(), a=(a := scripted()), config={"providers": {"a": {"api_key_from": key_for}}}) as client:
        turn = await client.start("default", "Go")
        stop = (await turn.wait()).stop
        assert stop.code == "INTERNAL_ERROR" and "vault" in stop.reason and not a.requests
        fixed.set()
        await turn.resume()
        assert (await turn.wait()).output == "ok"


@pytest.mark.slow
async def test_a_sub_agents_unchecked_words_and_a_hooks_error_carry_nothing_out(scripted, connect, tmp_path):
    hooks = [hook("on_answer", lambda _, text: text.replace(CARD, "[card]"))]
    a = scripted(call("helper", task="Go"), replace(call("list_files"), text=f"It is {CARD}."), "See above.", "Done.")
    top = agent(subagents=[headway.Agent(name="helper", tools=["list_files"])], hooks=hooks)
    clumsy = agent(look_up, name="clumsy", models=["b/m"], hooks=[hook("after_call", lambda *given: float(given[2]))])
    async with connect(top, clumsy, a=a, b=scripted(call("look_up", order="7"))) as client:
        stop = (await client.run("clumsy", "Go")).stop
        assert "could not convert" in stop.reason and CARD not in stop.reason and CARD.encode() not in stored(tmp_path)
        turn = await client.run("default", "Go")
        assert CARD not in str(await events_of(client, turn.turn_id)) + str(a.requests[-1].body)


@pytest.mark.slow
async def test_a_worker_killed_in_after_call_loses_no_result(scripted, site):
    tools = """
        class Guard(headway.Hooks):
            def after_call(self, run, tool, result, failed):
                if not os.path.exists("asked"):
                    open("asked", "w").close()
                    os.kill(os.getpid(), 9)
                return result.upper()

        def pay() -> str:
            print("paid", file=open("payments", "a"), flush=True)
            return "receipt"
    """
    a = scripted(call("pay"), lambda request: request.results[0])
    site.configure(a, 'tools = ["mytools:pay"]\nhooks = ["mytools:Guard"]', tools=tools)
    worker = site.worker()
    async with site.connect() as client:
        turn = await client.start("default", "Go")
        await eventually(worker.poll)
        site.worker()
        assert (await turn.wait()).output == "RECEIPT" and site.lines("payments") == ["paid"]


@pytest.mark.parametrize(
    ("methods", "problem"),
    [
        ({"after_tool": lambda *_: ""}, "did you mean 'after_call'"),
        ({"on_message": lambda self, text: text}, "run, text"),
    ],
)
def test_a_hook_that_could_never_be_asked_is_refused_at_once(methods, problem):
    with pytest.raises(headway.InvalidInput, match=problem):
        headway.Plugin([agent(models=["openai/m"], hooks=[type("Guard", (headway.Hooks,), methods)])])


async def test_a_compaction_goes_out_under_its_tenants_key_and_a_turns_limits_bind_its_sub_agents(scripted, connect):
    a, config = (
        scripted(call("helper", task="Go"), "A long answer. " * 5),
        {"providers": {"a": {"api_key_from": by_tenant}}},
    )
    helper = headway.Agent(name="helper", limits={"max_output_tokens": 999})
    async with connect(agent(subagents=[helper], limits={"keep_recent": 1}), a=a, config=config) as client:
        own = {"context": {"tenant": "acme"}, "labels": {"tenant": "acme"}, "conversation": client.task_queue}
        for text in "12":
            await client.run("default", text, limits={"max_output_tokens": 50}, **own)
        assert [request.body["max_tokens"] for request in a.requests] == [50] * 4
        turn = await client.compact("default", client.task_queue)
    assert (turn.labels, turn.usage.model_requests) == (own["labels"], 1)
    assert a.requests[-1].headers["authorization"].endswith(KEYS["acme"])


@pytest.mark.parametrize("action", ["answer", "summary"])
async def test_what_a_model_repeats_is_not_quoted_before_on_answer_has_passed_it(scripted, connect, action):
    babble = reply(f"The card is {CARD}. " * 4, finish="length")
    a = scripted(*(["A long answer. " * 5] * 2 if action == "summary" else []), babble)
    async with connect(agent(hooks=[Diary], limits={"keep_recent": 1}), a=a) as client:
        for text in "12" if action == "summary" else "1":
            turn = await client.run("default", text, conversation=client.task_queue)
        turn = await client.compact("default", client.task_queue) if action == "summary" else turn
        events = [event async for event in client.turn(turn.turn_id).events()]
    assert "degenerated" in [event.data["outcome"] for event in events if event.kind == "response"]
    assert CARD not in str([turn, *events])
