"""`Deferred` and `complete`, while the turn waits."""

import asyncio
import io
import json
import threading

import pytest
from PIL import Image

import headway
from headway.testing import call, calls, fast_forward, until_waiting
from tests.rig import agent, eventually, histories, reaches
from tests.workflows.waiting.jobs import Jobs, later_turn, starts


def png():
    saved = io.BytesIO()
    Image.new("RGB", (8, 8)).save(saved, "PNG")
    return saved.getvalue()


async def test_a_result_is_taken_once(scripted, connect, store_url):
    jobs = Jobs()
    async with connect(agent(jobs.tool), a=scripted(starts()), store=store_url) as client:
        handle = await client.start("default", "Go")
        assert (await until_waiting(handle)).waiting.reason == "CI has started."
        taken = await asyncio.gather(*(client.complete(jobs.token, f"result {number}") for number in range(5)))
        turn = await handle.wait()
        assert not await client.complete(jobs.token, "again")
        events = [event async for event in handle.events()]
    assert taken.count(True) == 1 and turn.output == f"result {taken.index(True)}" and turn.usage.tool_runs == 1
    kinds = [event.kind for event in events if event.kind in ("call", "deferred", "result")]
    assert kinds == ["call", "deferred", "result"]


@pytest.mark.parametrize(
    ("result", "failed", "text"),
    [({"passed": 412}, False, '{"passed": 412}'), (None, False, "(no output)"), ("2 failed \ud83d\0", True, None)],
)
async def test_a_result_is_anything_that_a_tool_may_return(scripted, connect, store_url, result, failed, text):
    jobs = Jobs()
    async with connect(agent(jobs.tool), a=scripted(starts()), store=store_url) as client:
        handle = await client.start("default", "Go")
        await until_waiting(handle)
        assert await client.complete(jobs.token, result, failed=failed)
        output = (await handle.wait()).output
        (row,) = (await client.show(handle.turn_id)).calls
    assert (output == text if text else output.startswith("2 failed")) and row.outcome == ("failed" if failed else "ok")


@pytest.mark.slow
@pytest.mark.parametrize("is_detached", [False, True])
async def test_a_result_may_be_large_and_hold_a_picture(scripted, connect, is_detached):
    jobs = Jobs()

    def read_on(request):
        last = request.results[-1] if request.results else ""
        if "For more, call" in last:
            return call("read_result", id=last.split("id='")[1][:9], offset=30_000)
        return last[-200:] or call("run_ci")

    model = scripted(read_on)
    async with connect(agent(jobs.tool), a=model) as client:
        handle = await client.start("default", "Go", conversation="c")
        await until_waiting(handle)
        if is_detached:
            await client.run("default", "Any news?", conversation="c")
        await client.complete(jobs.token, [headway.File(png(), "image/png", "chart.png"), "x" * 30_000 + "the end"])
        turn = await (await later_turn(client) if is_detached else handle).wait()
    assert "the end" in turn.output and "data:image/png" in json.dumps(model.requests[-1].body)


@pytest.mark.parametrize("then", ["returns", "loses its answer"])
async def test_a_result_may_come_before_the_tool_has_returned(scripted, connect, store_url, then):
    tokens = []
    is_completed = threading.Event()

    def run_ci(call: headway.Call) -> headway.Deferred:
        tokens.append(call.token)
        is_completed.wait(30)
        if then != "returns":
            raise TimeoutError("no answer")
        return headway.Deferred("CI has started.")

    async with connect(agent(run_ci), a=scripted(starts()), store=store_url) as client:
        handle = await client.start("default", "Go")
        (token,) = await eventually(lambda: tokens)
        assert [await client.complete(token, text) for text in ("passed", "again")] == [True, False]
        is_completed.set()
        statuses = [event.data["status"] async for event in handle.events() if event.kind == "status"]
        assert (await handle.wait()).output == "passed" and statuses == ["RUNNING", "COMPLETED"]


async def test_a_call_that_gave_its_own_result_takes_no_other(scripted, connect):
    tokens = []

    def run_ci(call: headway.Call) -> str:
        tokens.append(call.token)
        return "cached"

    async with connect(agent(run_ci), a=scripted(starts())) as client:
        assert (await client.run("default", "Go")).output == "cached"
        assert not await client.complete(tokens[0], "passed")


async def test_a_false_token_is_not_found(scripted, connect):
    jobs = Jobs()
    async with connect(agent(jobs.tool), a=scripted(starts())) as client:
        await until_waiting(await client.start("default", "Go"))
        token = jobs.token
        other_digit = "0" if token[-1] != "0" else "1"
        for false in ("", None, "nonsense", token[:-1], token[:-1] + other_digit, token + "0", "é" * 56, "x" * 10**6):
            with pytest.raises(headway.NotFound) as raised:
                await client.complete(false, "passed")
            assert token[:30] not in str(raised.value)
        assert await client.complete(f" {token}\n", "passed")


async def test_a_token_is_never_stored_or_shown(scripted, connect, tmp_path):
    tokens = []

    def run_ci(call: headway.Call) -> headway.Deferred:
        tokens.append(call.token)
        call.progress(f"posting {call.token}")
        return headway.Deferred(f"It calls /results/{call.token}, as {call!r} asked.")

    model = scripted(starts())
    async with connect(agent(run_ci), a=model) as client:
        handle = await client.start("default", "Go", conversation="c")
        turn = await until_waiting(handle)
        await client.complete(tokens[0], f"POST /results/{tokens[0]}")
        assert (await handle.wait()).output == "POST /results/[redacted]"
        await client.run("default", f"I found {tokens[0]}", conversation="c")
        (history,) = await histories(client, handle.turn_id)
    stored = b"".join(path.read_bytes() for path in (tmp_path / ".headway").glob("store.db*"))
    in_history = b"".join(event.SerializeToString() for event in history.events)
    sent = json.dumps([request.body for request in model.requests]).encode()
    assert "/results/[redacted]," in turn.waiting.reason and tokens[0][-32:].encode() not in stored + in_history + sent


@pytest.mark.parametrize("is_detached", [False, True])
async def test_after_call_checks_a_result_and_what_it_hides_is_never_stored(scripted, connect, tmp_path, is_detached):
    seen = []

    class Hide(headway.Hooks):
        def on_message(self, run, text):
            seen.append(("message", text))
            return text

        def after_call(self, run, tool, result, failed):
            seen.append((tool, result))
            return result.replace("4242-4242", "[card]")

    jobs = Jobs()
    async with connect(agent(jobs.tool, hooks=[Hide]), a=scripted(starts())) as client:
        handle = await client.start("default", "Go", conversation="c")
        await until_waiting(handle)
        if is_detached:
            await client.run("default", "Any news?", conversation="c")
        await client.complete(jobs.token, "paid with 4242-4242")
        turn = await (await later_turn(client) if is_detached else handle).wait()
    assert turn.output == "paid with [card]" and seen[-1] == ("run_ci", "paid with 4242-4242")
    assert {text for kind, text in seen if kind == "message"} <= {"Go", "Any news?"}
    assert b"4242-4242" not in b"".join(path.read_bytes() for path in (tmp_path / ".headway").glob("store.db*"))


@pytest.mark.slow
@pytest.mark.parametrize("is_detached", [False, True])
async def test_a_result_survives_a_hook_that_fails_on_it(scripted, connect, is_detached):
    class Broken(headway.Hooks):
        is_fixed = False

        def after_call(self, run, tool, result, failed):
            assert self.is_fixed or result != "passed"
            return result

    jobs = Jobs()
    async with connect(agent(jobs.tool, hooks=[Broken]), a=scripted(starts())) as client:
        handle = await client.start("default", "Go", conversation="c")
        await until_waiting(handle)
        if is_detached:
            await client.run("default", "Any news?", conversation="c")
        await client.complete(jobs.token, "passed")
        handle = await later_turn(client) if is_detached else handle
        assert (await handle.wait()).stop.code == "INTERNAL_ERROR"
        Broken.is_fixed = True
        await handle.resume()
        assert (await handle.wait()).output == "passed" and len(jobs.tokens) == 1


@pytest.mark.parametrize("effect", ["read", "poll", "idempotent"])
@pytest.mark.parametrize(("timeout", "limit"), [(600, 86400), (None, 600), (86400, 600)])
async def test_a_call_that_is_no_write_fails_at_its_timeout(scripted, connect, effect, timeout, limit):
    jobs = Jobs(effect=effect, timeout=timeout)
    async with connect(agent(jobs.tool, limits={"max_wait_seconds": limit}), a=scripted(starts())) as client:
        handle = await client.start("default", "Go")
        await until_waiting(handle)
        await fast_forward(client, 600)
        assert (await handle.wait()).output == "Error: its result did not come within 600 s"
        assert not await client.complete(jobs.token, "too late")


@pytest.mark.slow
@pytest.mark.parametrize("is_detached", [False, True])
async def test_a_write_with_no_result_is_unknown_until_its_result_comes(scripted, connect, is_detached):
    jobs = Jobs()
    async with connect(agent(jobs.tool), a=scripted(starts())) as client:
        handle = await client.start("default", "Go", conversation="c")
        await until_waiting(handle)
        if is_detached:
            await client.run("default", "Any news?", conversation="c")
        await fast_forward(client, 7200)
        handle = await later_turn(client) if is_detached else handle
        stop = (await handle.wait()).stop
        assert stop.code == "OUTCOME_UNKNOWN" and "did not come within 7200 s" in stop.reason
        assert [await client.complete(jobs.token, text) for text in ("passed", "again")] == [True, False]
        assert (await reaches(handle, "COMPLETED")).output == "passed"
        assert not await client.complete(jobs.token, "again") and len(jobs.tokens) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("found", "said"), [("passed", "passed"), (None, "never took effect"), (headway.Deferred("Still on."), None)]
)
async def test_a_write_with_no_result_is_reconciled(scripted, connect, found, said):
    jobs = Jobs(reconcile=lambda pipeline: found)
    async with connect(agent(jobs.tool), a=scripted(starts())) as client:
        handle = await client.start("default", "Go")
        await until_waiting(handle)
        await fast_forward(client, 7200)
        turn = await handle.wait()
    assert (said in turn.output if said else turn.stop.code == "OUTCOME_UNKNOWN") and len(jobs.tokens) == 1


@pytest.mark.slow
async def test_a_result_that_comes_while_its_timeout_is_being_taken_wins(scripted, connect, store_url):
    is_reconciling = threading.Event()
    is_completed = threading.Event()

    def slowly():
        is_reconciling.set()
        is_completed.wait(30)

    jobs = Jobs(reconcile=slowly)
    async with connect(agent(jobs.tool), a=scripted(starts()), store=store_url) as client:
        handle = await client.start("default", "Go")
        await until_waiting(handle)
        await fast_forward(client, 7200)
        await eventually(is_reconciling.is_set)
        assert await client.complete(jobs.token, "passed")
        is_completed.set()
        assert (await handle.wait()).output == "passed"


@pytest.mark.slow
@pytest.mark.parametrize("can_reconcile", [False, True])
async def test_a_job_whose_start_lost_its_answer_still_takes_its_result(scripted, connect, can_reconcile):
    tokens = []

    @headway.tool(reconcile=(lambda: headway.Deferred("It did start.")) if can_reconcile else None)
    def run_ci(call: headway.Call) -> headway.Deferred:
        tokens.append(call.token)
        raise TimeoutError("no answer")

    async with connect(agent(run_ci), a=scripted(starts())) as client:
        handle = await client.start("default", "Go")
        await reaches(handle, "WAITING" if can_reconcile else "BLOCKED")
        assert await client.complete(tokens[0], "passed")
        assert (await reaches(handle, "COMPLETED")).output == "passed" and len(tokens) == 1


async def test_reads_wait_side_by_side(scripted, connect):
    jobs = Jobs(effect="read")
    model = scripted(calls(call("run_ci", pipeline="a"), call("run_ci", pipeline="b")), "Both.")
    async with connect(agent(jobs.tool), a=model) as client:
        handle = await client.start("default", "Go")
        await eventually(lambda: len(jobs.tokens) == 2)
        await client.complete(jobs.tokens[1], "one")
        await until_waiting(handle)
        await client.complete(jobs.tokens[0], "two")
        assert (await handle.wait()).output == "Both." and sorted(model.requests[1].results) == ["one", "two"]


async def test_an_edit_is_what_runs_and_the_model_hears_of_it_with_the_result(scripted, connect):
    jobs = Jobs(approval="always")
    async with connect(agent(jobs.tool), a=scripted(starts())) as client:
        handle = await client.start("default", "Go")
        await handle.wait()
        await handle.approve(arguments={"pipeline": "staging"})
        await until_waiting(handle)
        await client.complete(jobs.token, "passed")
        output = (await handle.wait()).output
    assert output.startswith("passed") and "staging" in output


@pytest.mark.parametrize("is_for_the_client", [True, False])
async def test_a_page_completes_only_the_calls_that_are_left_to_it(scripted, connect, is_for_the_client):
    jobs = Jobs(client=is_for_the_client)
    async with connect(agent(jobs.tool), a=scripted(starts())) as client:
        handle = await client.start("default", "Go")
        deferred = await anext(event.data async for event in handle.events() if event.kind == "deferred")
        stranger = await client.start("default", "Go")
        await until_waiting(stranger)
        with pytest.raises(headway.NotFound):
            await stranger.complete(deferred["call_id"], "forged")
        assert deferred["client"] is is_for_the_client
        if is_for_the_client:
            assert await handle.complete(deferred["call_id"], "Paris") and (await handle.wait()).output == "Paris"
        else:
            with pytest.raises(headway.NotFound, match="client=True"):
                await handle.complete(deferred["call_id"], "forged")


@pytest.mark.parametrize("arguments", [(3600,), ("x", 0), ("x", -1), ("x", float("nan")), ("x", "1h")])
def test_a_deferred_that_makes_no_sense_is_refused(arguments):
    with pytest.raises(headway.InvalidInput):
        headway.Deferred(*arguments)
