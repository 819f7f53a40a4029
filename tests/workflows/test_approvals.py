"""An approval covers one call, as it was shown, under today's rules."""

import asyncio

import pytest

import headway
from headway.policies.turn import approval
from headway.testing import call, calls
from tests.rig import account, agent, eventually


def last_result(request):
    return request.results[-1]


@pytest.fixture
def refunds():
    return []


@pytest.fixture
def refund(refunds):
    def make(**options):
        @headway.tool(**options)
        def refund(call: headway.Call, amount: int) -> str:
            refunds.append((amount, call.approved_by))
            return f"refunded {amount}"

        return refund

    return make


async def over_100(call, arguments):
    return arguments["amount"] > 100


@pytest.mark.parametrize("condition", [over_100, lambda call, arguments: arguments["amount"] > 100])
async def test_approval_by_argument_and_who_decided(scripted, connect, refund, refunds, condition):
    a = scripted(call("refund", amount=5), call("refund", amount="500"), call("refund", amount=900), "Done.")
    async with connect(agent(refund(approval=condition)), a=a) as client:
        turn = await client.start("default", "Go")
        assert (await turn.wait()).pending[0].arguments == {"amount": 500} and refunds == [(5, None)]
        assert await turn.approve(by="reviewer-1", reason="checked") is True
        await turn.wait()
        assert await turn.deny(reason="too much", by="reviewer-2") is True
        await turn.wait()
        decided = [(row.approved, row.by, row.reason) for row in (await account(client, turn)).decisions]
        events = [event.data["by"] async for event in turn.events() if event.kind == "decision"]
    assert decided == [(True, "reviewer-1", "checked"), (False, "reviewer-2", "too much")]
    assert refunds == [(5, None), (500, "reviewer-1")] and events == ["reviewer-1", "reviewer-2"]


@pytest.mark.slow
async def test_a_condition_that_fails_lets_nothing_run(scripted, connect, refund, refunds):
    async with connect(
        agent(refund(approval=lambda _, a: a["amuont"])), a=scripted(call("refund", amount=5))
    ) as client:
        turn = await client.run("default", "Go")
    assert (turn.stop.code, refunds) == ("INTERNAL_ERROR", []) and "amuont" in turn.stop.reason


@pytest.mark.parametrize("where", ["top", "sub-agent"])
@pytest.mark.slow
async def test_an_edit_is_validated_run_and_told_to_the_model(scripted, connect, refund, refunds, where):
    tool = refund(approval="always")
    a = scripted(*[call("clerk", task="Refund")] * (where != "top"), call("refund", amount=500), last_result)
    async with connect(agent(tool, subagents=[headway.Agent(name="clerk", tools=[tool])]), a=a) as client:
        turn = await client.start("default", "Go")
        await turn.wait()
        for _ in range(2):
            with pytest.raises(headway.InvalidInput, match="amount"):
                await turn.approve(arguments={"amount": "lots"})
        assert "amount" in (await turn.wait()).pending[0].problem and not refunds
        assert await turn.approve(arguments={"amount": "150"}, by="reviewer-2") is True
        ended = await turn.wait()
        (decision,) = (await account(client, turn)).decisions
    assert refunds == [(150, "reviewer-2")] and decision.arguments == {"amount": 150}
    assert ended.output.startswith("refunded 150") and 'Its arguments were: {"amount": 150}' in ended.output


async def test_an_edited_call_is_signed_afresh(scripted, connect, refund, refunds):
    a = scripted(call("refund", amount=1), call("refund", amount=1), call("refund", amount=2), "Done.")
    async with connect(agent(refund(approval="repeat")), a=a) as client:
        turn = await client.start("default", "Go")
        await turn.wait()
        await turn.approve(arguments={"amount": 2})
        assert (await turn.wait()).pending[0].arguments == {"amount": 2} and len(refunds) == 2


@pytest.mark.slow
async def test_the_second_of_two_reviewers_approves_nothing_unseen(scripted, connect, refund, refunds):
    a = scripted(call("refund", amount=1), call("refund", amount=999), "Done.")
    async with connect(agent(refund(approval="always")), a=a) as client:
        first = await client.start("default", "Go")
        second, third = client.turn(first.turn_id), client.turn(first.turn_id)
        (shown,), _, _ = (await first.wait()).pending, await second.status(), await third.status()
        assert sorted(await asyncio.gather(first.approve(), third.approve())) == [False, True]
        await client.turn(first.turn_id).wait()
        assert [await second.approve(), await second.deny(), await client.turn(first.turn_id).approve(shown.id)] == [
            False
        ] * 3
        assert refunds == [(1, None)]
        assert await client.turn(first.turn_id).approve() is True
        await first.wait()
        assert await first.approve() is False


@pytest.mark.slow
async def test_an_approval_is_left_for_a_worker_that_is_not_up(scripted, connect, refund, headway_server, tmp_path):
    a, support = scripted(call("refund", amount=1), last_result), agent(refund(approval="always"))
    async with connect(support, a=a) as client:
        turn_id = (await client.run("default", "Go")).turn_id
    async with headway.connect(address=headway_server) as alone:
        assert await alone.turn(turn_id).approve() is True
    async with connect(support, a=a) as client:
        assert (await client.turn(turn_id).wait()).output == "refunded 1"


@pytest.mark.parametrize("more", [{"approved": False}, {"argumnets": {"amount": 1}}, {"arguments": [1]}, {"by": 7}])
async def test_an_approval_that_cannot_be_read_approves_nothing_and_says_why(scripted, connect, refund, refunds, more):
    async with connect(agent(refund(approval="always")), a=scripted(call("refund", amount=9), "Done.")) as client:
        turn = await client.start("default", "Go")
        (pending,) = (await turn.wait()).pending
        await client.temporal.get_workflow_handle(turn.turn_id).signal("approve", {"call_id": pending.id, **more})
        assert next(iter(more)) in (await turn.wait()).pending[0].problem and not refunds
        await turn.approve()
        assert (await turn.wait()).output == "Done."


@pytest.mark.parametrize("order", ["parent first", "child first", "siblings"])
@pytest.mark.slow
async def test_a_repeat_is_asked_about_wherever_in_the_family_it_comes(scripted, connect, refund, refunds, order):
    own, split = call("refund", amount=5), call("split_task", task="Refund")
    top = {
        "parent first": [own, split],
        "child first": [split, own],
        "siblings": [calls(split, call("split_task", task="B"))],
    }

    def script(request):
        steps = top[order] if request.last_message == "Go" else [own]
        return steps[len(request.results)] if len(request.results) < len(steps) else "Done."

    async with connect(agent(refund(approval="repeat")), a=scripted(script)) as client:
        assert (await client.run("default", "Go")).status == "AWAITING_APPROVAL"
        await eventually(lambda: refunds)
    assert len(refunds) == 1


@pytest.mark.slow
async def test_a_denied_call_is_asked_about_once(scripted, connect, refund, refunds):
    same, other = call("refund", amount=5), call("refund", amount=6)
    a = scripted(
        same, same, call("split_task", task="Again"), same, last_result, other, call("mark_blocked", reason="?"), same
    )
    async with connect(agent(refund(approval="always")), a=a) as client:
        turn, asked = await client.start("default", "Go"), []
        while pending := (await turn.wait()).pending:
            asked.append(pending[0].arguments["amount"])
            await turn.deny(reason="not this one")
        assert asked == [5, 6] and all(
            "denied" in result and "not this one" in result for result in a.requests[5].results
        )
        await turn.resume("On second thoughts, refund it.")
        assert (await turn.wait()).pending and not refunds
        guidance = [event.data["text"] async for event in turn.events() if event.kind == "guidance"]
        assert (
            guidance
            == [row.text for row in (await account(client, turn)).guidance]
            == ["On second thoughts, refund it."]
        )


@pytest.mark.parametrize(
    "line",
    [
        *("git status; rm x", "git status && rm x", "git status | sh", "git status > x", "git status & rm x"),
        *("git status $(rm x)", "git status `rm x`", 'git status "$(rm x)"', "git status\nrm x", "git status <(rm x)"),
        *("git status \\'; rm x; \\'", "git status '", "X=1 git status", "git status $HOME", "make tests", "git push"),
    ],
)
def test_a_line_that_does_more_than_it_says_is_not_allowed(line):
    assert not approval.is_allowed(["git status*", "make test"], {"command": line})


@pytest.mark.parametrize(
    "line", ["git status", " make test\n", "git status -- 'a; b.txt' \"c | d\"", "git status *.py"]
)
def test_a_plain_line_is_allowed(line):
    assert approval.is_allowed(["git status*", "make test"], {"command": line})


@pytest.mark.parametrize("asked", ["echo a; echo b", "cat .env", "cat .e*", "cat .headway/store.db"])
async def test_the_allow_list_spares_only_what_it_names(scripted, connect, tmp_path, asked):
    (tmp_path / ".env").write_text("A=1")
    a, config = (
        scripted(call("shell", command="echo hello"), call("shell", command=asked)),
        {"shell": {"allow": ["echo *", "cat *"]}},
    )
    async with connect(agent("shell"), a=a, config={"tools": config}) as client:
        assert (await client.run("default", "Go")).pending[0].arguments == {"command": asked}
    assert a.requests[1].results == ["hello\n"]


@pytest.mark.parametrize("through_a_copy", [False, True])
@pytest.mark.parametrize(
    ("before", "after"),
    [("never", "always"), ("always", "never"), (over_100, "never"), (over_100, lambda _, a: a["amount"] > 999)],
)
async def test_the_stricter_approval_holds_over_a_deploy(
    scripted, connect, refund, refunds, before, after, through_a_copy
):
    a = scripted(
        call("mark_blocked", reason="?"), *[call("split_task", task="Do")] * through_a_copy, call("refund", amount=500)
    )
    async with connect(agent(refund(approval=before)), a=a) as client:
        turn_id = (await client.run("default", "Go")).turn_id
    async with connect(agent(refund(approval=after)), a=a) as client:
        await client.turn(turn_id).resume()
        assert (await client.turn(turn_id).wait()).pending and not refunds


async def test_a_read_that_has_become_a_write_is_treated_as_one(scripted, connect):
    def send() -> None:
        raise TimeoutError

    a = scripted(call("mark_blocked", reason="?"), call("send"), "Done.")
    async with connect(agent(headway.tool(effect="read")(send)), a=a) as client:
        turn_id = (await client.run("default", "Go")).turn_id
    async with connect(agent(send), a=a) as client:
        await client.turn(turn_id).resume()
        assert (await client.turn(turn_id).wait()).stop.code == "OUTCOME_UNKNOWN"


async def test_an_argument_that_the_reviewer_never_saw_is_approved_anew(scripted, connect):
    @headway.tool(name="ship", approval="always")
    def old(order: int) -> str:
        return "old"

    @headway.tool(name="ship", approval="always")
    def new(order: int, express: bool = True) -> str:
        return f"express: {express}"

    a = scripted(call("ship", order=7), last_result)
    async with connect(agent(old), a=a) as client:
        before = await client.run("default", "Go")
    async with connect(agent(new), a=a) as client:
        turn = client.turn(before.turn_id)
        with pytest.raises(headway.InvalidInput, match="give express too"):
            await turn.approve(before.pending[0].id, arguments={"order": 8})
        await turn.approve(before.pending[0].id)
        assert (await turn.wait()).pending[0].arguments == {"order": 7, "express": True}
        assert await turn.approve(before.pending[0].id) is False
        await turn.approve()
        assert (await turn.wait()).output == "express: True"
    assert "express" in str(a.requests[1].body["tools"])


@pytest.mark.slow
async def test_refresh_takes_the_agent_as_it_is_now_and_refills_nothing(scripted, connect, refund):
    a = scripted(call("list_files"), call("refund", amount=1), call("refund", amount=2), "Done.")
    async with connect(agent("list_files", instructions="Old.", limits={"max_steps": 1}), a=a) as client:
        turn_id = (await client.run("default", "Go", context={"tenant": "t"})).turn_id
    async with connect(agent(refund(), instructions="New.", limits={"max_steps": 3}), a=a) as client:
        await client.turn(turn_id).resume(refresh=True)
        turn = await client.turn(turn_id).wait()
    assert (turn.stop.code, turn.usage.steps, turn.usage.tool_runs) == ("LIMIT_REACHED", 3, 3)
    assert a.requests[1].messages[0]["content"].startswith("New.") and "list_files" not in a.requests[1].tools


@pytest.mark.slow
def test_a_pending_edit_shows_as_a_diff_and_can_be_changed_by_command(scripted, site):
    site.write("notes.txt", "one\ntwo\nthree\n")
    a = scripted(
        lambda r: r.results[0] if r.results else call("write_file", path="notes.txt", content="one\n2\nthree\n")
    )
    site.configure(a, 'tools = ["write_file"]', '[tools.write_file]\napproval = "always"')
    site.worker()
    waiting = site.run("run", "Go")
    turn_id = waiting.stderr.split()[0]
    assert waiting.returncode == 3 and " one\n-two\n+2\n three" in waiting.stderr
    assert site.run("approve", turn_id, "--arguments", '{"path": "notes.txt"}').returncode == 2
    site.json("approve", turn_id, "--arguments", '{"path": "notes.txt", "content": "mine"}', "--by", "reviewer-1")
    assert site.lines("notes.txt") == ["mine"] and "approved by reviewer-1, as" in site.run("show", turn_id).stdout


async def test_a_write_is_shown_again_if_its_file_has_changed_since(scripted, connect, tmp_path):
    a = scripted(call("write_file", path=".env", content="A=2\n"), "Done.")
    async with connect(agent("write_file"), a=a) as client:
        turn = await client.start("default", "Go")
        await turn.wait()
        (tmp_path / ".env").write_text("B=1\n")
        await turn.approve()
        assert (await turn.wait()).pending and (tmp_path / ".env").read_text() == "B=1\n"
        await turn.approve()
        assert (await turn.wait()).output == "Done." and (tmp_path / ".env").read_text() == "A=2\n"
