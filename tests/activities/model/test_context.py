"""Limits, compaction, large results, long turns and accounting."""

import asyncio
import json
import re
import uuid

import pytest
from pydantic import BaseModel

import headway
from headway.testing import call, calls, error, outage, reply
from tests.rig import account, agent, is_well_formed

SMALL = {"context_tokens": 3000, "reserve_for_output": 500}
PRICED = {"models": {"a/m": {"price": {"input": 1000, "output": 0}}}}


@headway.tool(effect="read")
def page(n: int, size: int = 1200) -> str:
    if n < 0:
        raise LookupError("that shelf is locked")
    return (f"Page {n}. " + "The code is 7391. " * (n == 1)).ljust(size, ".")


def is_summary(request):
    return "Summarise" in str(request.body.get("system") or request.messages[0])


def reader(pages, summarise=lambda request: "A summary.", answer=lambda request: "Done.", size=1200, first=1):
    numbers = iter(range(first, pages + 1))

    def respond(request):
        if is_summary(request):
            return summarise(request)
        return answer(request) if (n := next(numbers, None)) is None else call("page", n=n, size=size)

    return respond


@pytest.mark.parametrize(
    ("name", "limit", "more"), [("max_steps", 2, 9), ("max_total_tokens", 150, 9999), ("max_cost_usd", 0.15, 99)]
)
async def test_each_limit_blocks_by_name_and_only_a_grant_refills_it(scripted, connect, name, limit, more):
    a = scripted(*(reply("", calls=(("page", {"n": n}),), input_tokens=100) for n in range(3)), "Done.")
    async with connect(agent(page, limits={name: limit}), a=a, config=PRICED) as client:
        blocked = await client.run("default", "Go")
    assert (blocked.stop.code, blocked.usage.steps) == ("LIMIT_REACHED", 2) and name in blocked.stop.reason
    async with connect(agent(page), a=a, config=PRICED) as client:
        turn = client.turn(blocked.turn_id)
        await turn.resume()
        assert (await turn.wait()).usage == blocked.usage
        await turn.resume(limits={name: more})
        assert (await turn.wait()).output == "Done."


@pytest.mark.slow
async def test_max_seconds_counts_work_and_not_the_wait_for_a_person(scripted, connect):
    @headway.tool(approval="always")
    async def nap(seconds: float) -> float:
        return await asyncio.sleep(seconds, seconds)

    a = scripted(call("nap", seconds=0), call("nap", seconds=4), "Done.")
    async with connect(agent(nap, limits={"max_seconds": 4}), a=a) as client:
        turn = await client.start("default", "Go")
        await turn.wait()
        await asyncio.sleep(4)
        await turn.approve()
        assert (await turn.wait()).status == "AWAITING_APPROVAL"
        await turn.approve()
        assert "max_seconds" in (await turn.wait()).stop.reason


async def test_an_unknown_cost_is_not_zero(scripted, connect):
    a = scripted(call("page", n=1), reply("Done.", input_tokens=1_000_000))
    async with connect(agent(page, limits={"max_cost_usd": 5}), a=a, openai=a) as client:
        unknown = await client.run("default", "Go")
        known = await client.run("default", "Go", models=["openai/gpt-4o-mini"])
    assert unknown.usage.cost_usd is None and "no known price" in unknown.stop.reason
    assert known.usage.cost_usd == pytest.approx(0.15, abs=0.01)


@pytest.mark.parametrize(
    "limits", [{"context_tokens": 100, "reserve_for_output": 100}, {"reserve_for_output": 10, "max_output_tokens": 11}]
)
def test_limits_that_contradict_each_other_are_refused(limits):
    with pytest.raises(headway.HeadwayError, match="reserve_for_output"):
        headway.Agent(limits=limits)


@pytest.mark.slow
@pytest.mark.parametrize("dialect", ["openai", "anthropic"])
async def test_a_fact_from_before_three_compactions_is_still_there(scripted, connect, dialect, store_url):
    def recall(request):
        return " ".join(set(re.findall(r"The code is \d+", str(request.messages)))) or "I never saw it."

    a = scripted(reader(22, summarise=recall, answer=recall, first=-1), dialect=dialect)
    async with connect(agent(page, instructions="Be exact.", limits=SMALL), a=a, store=store_url) as client:
        turn = await client.run("default", "Find the code")
        shown = await account(client, turn)
    steps, summaries = [r for r in a.requests if not is_summary(r)], list(filter(is_summary, a.requests))
    assert turn.output == "The code is 7391" and turn.usage.compactions == len(summaries) >= 3
    assert (turn.usage.steps, turn.usage.model_requests, len(shown.calls)) == (25, len(a.requests), 24)
    assert not any(request.tools for request in summaries) and all(map(is_well_formed, steps))
    assert all(
        request.user_messages.count("Find the code") == 1 and "Be exact." in str(request.body) for request in steps
    )
    assert "that shelf is locked" in steps[-1].user_messages[0] and steps[-1].results[-1].startswith("Page 22")
    assert max(row.input_tokens for row in shown.requests) <= 2500 and shown.growth.cause == "tool_output"
    assert sum(row.input_tokens for row in shown.requests) == turn.usage.input_tokens


@pytest.mark.parametrize("dialect", ["openai", "anthropic"])
@pytest.mark.slow
async def test_the_prefix_stays_identical_between_compactions(scripted, connect, dialect):
    def unmarked(request):
        body = json.dumps(request.body)
        return body.replace(', "cache_control": {"type": "ephemeral"}', "").removesuffix("]}")

    a = scripted(reader(14), dialect=dialect)
    async with connect(agent(page, instructions="Hi", limits=SMALL), a=a) as client:
        turn = await client.run("default", "Go")
        await client.run("default", "More", conversation=turn.conversation_id)
    pairs = [pair for pair in zip(a.requests, a.requests[1:], strict=False) if not any(map(is_summary, pair))]
    assert len(pairs) > 8 and all(unmarked(later).startswith(unmarked(earlier)) for earlier, later in pairs)
    assert str(a.requests[2].body).count("cache_control") == (3 if dialect == "anthropic" else 0)


@pytest.mark.slow
async def test_without_a_summary_old_results_are_dropped(scripted, connect):
    a = scripted(reader(12, summarise=lambda _: error(400, "No")))
    async with connect(agent(page, limits=SMALL), a=a) as client:
        turn = await client.run("default", "Go")
        assert {row.how for row in (await account(client, turn)).compactions} == {"dropped"}
    assert turn.output == "Done." and "dropped" in a.requests[-1].user_messages[0] and is_well_formed(a.requests[-1])


@pytest.mark.slow
async def test_reported_tokens_correct_the_estimate(scripted, connect):
    script = [reply("", calls=(("page", {"n": n, "size": 500}),), input_tokens=600 * n) for n in range(1, 5)]
    async with connect(agent(page, limits=SMALL), a=scripted(*script, "A summary.", "Done.")) as client:
        turn = await client.run("default", "Go")
    assert (turn.output, turn.usage.compactions) == ("Done.", 1)


@pytest.mark.slow
async def test_a_real_overflow_shrinks_the_request_and_teaches_the_window(scripted, connect):
    respond, overflows = reader(25), []

    def strict(request):
        if len(json.dumps(request.body)) > 4 * 3000:
            overflows.append(request)
            return error(400, "This model's maximum context length is 3000 tokens.")
        return respond(request)

    async with connect(agent(page), a=scripted(strict)) as client:
        turn = await client.run("default", "Go")
    assert turn.output == "Done." and len(overflows) == 1 and turn.usage.compactions > 2


@pytest.mark.slow
async def test_an_overflow_is_retried_twice_then_handed_on_then_stops(scripted, connect):
    respond = reader(12, size=6000, answer=lambda _: error(400, "prompt is too long"))
    a, b = scripted(respond), scripted("From b.")
    async with connect(agent(page), a=a, b=b) as client:
        turn = await client.run("default", "Go")
        sizes = [len(str(request.body)) for request in a.requests[12:] if not is_summary(request)]
        assert turn.stop.code == "CONTEXT_OVERFLOW" and len(sizes) == 3 and sizes == sorted(set(sizes), reverse=True)
        assert (await client.run("default", "Go", models=["a/m", "b/m"])).output == "From b."


@pytest.mark.slow
async def test_a_fallback_with_a_smaller_window_is_checked_before_sending(scripted, connect):
    a, b = scripted(reader(12, summarise=lambda _: outage(), answer=lambda _: outage())), scripted(reader(0))
    config = {"models": {"b/m": {"context_tokens": 2000}}}
    async with connect(agent(page, models=["a/m", "b/m"]), a=a, b=b, config=config) as client:
        assert (await client.run("default", "Go")).output == "Done."
        sent = len(b.requests)
        assert (await client.run("default", "long " * 4000, models=["b/m"])).stop.code == "CONTEXT_OVERFLOW"
    assert len(b.requests) == sent > 2 and all(len(json.dumps(request.body)) < 4 * 2000 for request in b.requests)


@pytest.mark.slow
async def test_a_reused_result_that_was_compacted_away_is_given_in_full(scripted, connect):
    a = scripted(reader(12, answer=lambda r: "Done." if "reused" in r.results[-1] else call("page", n=1)))
    async with connect(agent(page, limits=SMALL), a=a) as client:
        assert (await client.run("default", "Go")).usage.tool_runs == 12
    assert "The code is 7391" in a.requests[-1].results[-1]


@pytest.mark.parametrize("keep_recent", [0, 1, 2, 3, 5, 8])
@pytest.mark.slow
async def test_a_person_can_compact_or_clear_and_no_cut_parts_a_call_from_its_result(scripted, connect, keep_recent):
    @headway.tool(approval="always")
    def send() -> None: ...

    a = scripted(
        call("page", n=1), calls(call("page", n=2), call("page", n=3)), calls(call("page", n=4), call("send")), "ok"
    )
    async with connect(agent(page, send, limits={"keep_recent": keep_recent}), a=a) as client:
        turn = await client.start("default", "Go", conversation=(conversation := uuid.uuid4().hex))
        await turn.wait()
        await turn.cancel()
        assert (await client.compact("default", conversation)).usage.compactions == 1
        await client.run("default", "Next", conversation=conversation)
        assert is_well_formed(a.requests[-1]) and "Earlier in this" in a.requests[-1].user_messages[0]
        await client.clear("default", conversation)
        await client.run("default", "Fresh", conversation=conversation)
        assert len((await account(client, turn)).calls) == 5
    assert a.requests[-1].messages[1:] == [{"role": "user", "content": "Fresh"}]


async def test_a_large_list_is_read_by_whole_records_without_running_again(scripted, connect):
    records = [{"id": n, "text": "word " * 40} for n in range(100)]

    def answer(request):
        if not request.results:
            return call("export")
        more = re.search(r"id='(\w+)', offset=(\d+)", request.results[-1])
        return call("read_result", id=more[1], offset=int(more[2])) if more else "Done."

    a, runs = scripted(answer), []
    export = headway.tool(name="export")(lambda: runs.append(1) or records)
    async with connect(agent(export, limits={"max_result_chars": 4000}), a=a) as client:
        assert (await client.run("default", "Go")).output == "Done."
    windows = a.requests[-1].results
    lines = [line for window in windows for line in window.splitlines() if line.startswith("{")]
    assert [json.loads(line.rstrip(",")) for line in lines] == records and runs == [1]
    assert "100 records" in windows[0] and max(map(len, windows)) < 4200


@pytest.mark.parametrize(("size", "cut"), [(4_000_000, False), (17_000_000, True)])
@pytest.mark.slow
async def test_a_huge_result_passes_and_one_past_the_limit_is_cut_with_a_note(scripted, connect, size, cut):
    a = scripted(call("page", n=1, size=size), "Done.")
    async with connect(agent(page), a=a) as client:
        turn = await client.run("default", "Go")
    assert (turn.output, turn.usage.tool_runs) == ("Done.", 1)
    assert len(a.requests[1].results[0]) < 17_000 and ("[Cut: " in a.requests[1].results[0]) == cut


@pytest.mark.slow
async def test_a_large_conversation_with_large_results_keeps_history_small(scripted, connect):
    a = scripted(reader(100, size=5000), keep=1)
    async with connect(agent(page, limits={"max_steps": 101}), a=a) as client:
        turn = await client.run("default", "Some earlier talk. " * 42_000)
        info = (await client.temporal.get_workflow_handle(turn.turn_id).describe()).raw_info
    assert (turn.output, turn.usage.tool_runs) == ("Done.", 100) and info.history_size_bytes < 800_000 + 500_000


@pytest.mark.slow
async def test_a_long_turn_continues_as_new_with_its_budget_and_detector_state(scripted, connect):
    def answer(request):
        return (
            "A summary."
            if is_summary(request)
            else call("page", n=request.number if request.number < 330 else 5, size=20)
        )

    async with connect(agent(page, limits={"max_steps": 320}), a=scripted(answer, keep=1)) as client:
        turn = await client.start("default", "Go")
        blocked = await turn.wait()
        first = (await client.temporal.get_workflow_handle(turn.turn_id).fetch_history()).events[0]
        assert (blocked.stop.code, blocked.usage.tool_runs) == ("LIMIT_REACHED", 320)
        carried = json.loads(first.workflow_execution_started_event_attributes.input.payloads[1].data)
        assert carried["memory"]["count"] == carried["turn"]["usage"]["steps"] > 200
        assert [each.turn_id for each in await client.turns(conversation=blocked.conversation_id)] == [turn.turn_id]
        await turn.resume(limits={"max_steps": 400})
        assert (await turn.wait()).stop.code == "LOOP_DETECTED"


class Verdict(BaseModel):
    guilty: bool


@pytest.mark.slow
async def test_a_typed_answer_is_validated_with_a_bounded_number_of_corrections(scripted, connect):
    a = scripted("I think so", '{"guilty": "perhaps"}', '```json\n{"guilty": true}\n```', "No JSON from me")
    async with connect(agent(output=Verdict), a=a) as client:
        turn = await client.run("default", "Judge")
        stubborn = await client.run("default", "Judge")
    assert turn.output == Verdict(guilty=True) and "guilty" in a.requests[2].last_message
    assert (stubborn.stop.code, stubborn.usage.steps) == ("DEGENERATE_OUTPUT", 3)


async def test_a_turns_figures_are_kept_apart_from_its_conversations(scripted, connect):
    async with connect(agent(), a=scripted(reply("ok", input_tokens=100)), config=PRICED) as client:
        first = await client.run("default", "One")
        shown = await account(client, await client.run("default", "Two", conversation=first.conversation_id))
    (row,) = shown.requests
    assert (shown.usage.input_tokens, shown.conversation_usage.input_tokens, row.cost_usd) == (100, 200, 0.1)
    assert row.instruction_tokens + row.history_tokens + row.tool_result_tokens == 100
