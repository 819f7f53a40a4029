"""Draws a turn for people."""

from collections.abc import Iterator

from headway._cli.output import STYLES, answer_text, decision_text, say, say_table, status_lines, still_waiting
from headway._types.account import Account, CallRow, CompactionRow, Repeats
from headway._types.records import RequestRow
from headway._types.text import preview
from headway._types.turn import Status, Usage
from headway.policies.detector.fingerprint import attempt_of

_BAR_WIDTH = 24
_MARKS = {"ok": "→", "failed": "✗", "reused": "↺", "refused": "⊘", "open": "…"}


def draw(account: Account) -> None:
    say("\n".join(status_lines(account)), STYLES.get(account.status))
    for line in still_waiting(account.outstanding if account.status.ended else ()):
        say(line, STYLES[Status.WAITING])
    if account.conversation_id:  # A turn whose input could not be read has none.
        asked = f", was asked: {preview(account.message, 200)}" if account.message else ""
        say(f"\n{account.agent}, in conversation {account.conversation_id}{asked}\n")
    for line in _steps(account):
        say(line)
    if account.requests:
        say("\n         ░ instructions  ▒ history  █ tool results", "dim")
    if account.tools:
        say()
        say_repeats(account.tools)
    say(f"\nThis turn:    {_usage(account.usage)}")
    if account.subagents:
        say(f"Sub-agents:   {_usage(account.subagent_usage)}")
    if account.earlier_usage != Usage():
        say(f"Continues:    {_usage(account.earlier_usage)}")
    say(f"Conversation: {_usage(account.conversation_usage)}")
    say(f"Growth:       {account.growth.cause.replace('_', ' ')}; {account.growth.detail}")
    for repetition in account.repeated:
        say(f"Repeated:     {repetition.kind.replace('_', ' ')}; {repetition.detail}")
    if account.output is not None:
        say(f"\n{answer_text(account)}")


def say_repeats(tools: dict[str, Repeats]) -> None:
    rows = ((preview(tool, 64), *dict(counts).values()) for tool, counts in tools.items())
    say_table(("tool", "calls", "runs", "exact repeats", "repeats by target"), rows)


def _steps(account: Account) -> Iterator[str]:
    largest = max((sum(_parts(row)) for row in account.requests), default=0) or 1
    calls: dict[int, list[CallRow]] = {}
    for call in account.calls:
        calls.setdefault(call.step, []).append(call)
    compactions: dict[int, list[CompactionRow]] = {}
    for compaction in account.compactions:
        compactions.setdefault(compaction.before_step, []).append(compaction)
    between_steps = [(row.before_step, f"guidance {preview(row.text, 200)}") for row in account.guidance]
    for outcome in account.outcomes:
        mark = _MARKS["failed" if outcome.failed else "ok"]
        between_steps.append((outcome.before_step, f"outcome  {mark} {outcome.tool}  {preview(outcome.result, 80)}"))
    between_steps.sort(key=lambda each: each[0])
    for row in account.requests:
        while between_steps and between_steps[0][0] <= row.step:
            yield between_steps.pop(0)[1]
        if row.purpose == "step" and row.step in compactions:
            yield f"         {_compacted(compactions.pop(row.step))}"
        bar = "".join(mark * round(part * _BAR_WIDTH / largest) for mark, part in zip("░▒█", _parts(row), strict=True))
        label = "summary" if row.purpose == "summary" else f"step {row.step}"
        yield f"{label:9}{bar:{_BAR_WIDTH + 1}} {row.provider}/{row.model}  {_outcome(row)}"
        if row.refused_files:
            yield f"         left out, since the provider refused: {preview(', '.join(row.refused_files), 200)}"
        if row.cache_lost:
            yield f"         the prompt cache was lost: {row.cache_lost}"
        for call in calls.pop(row.step, []) if row.purpose == "step" and row.outcome == "replied" else []:
            asked = attempt_of(call.tool, call.arguments).preview
            yield f"         {_MARKS[call.outcome]} {asked}  {'(late) ' * call.late}{preview(call.result, 80)}"
            yield from _decisions(account, {call.id})
            yield from _tree(account, [call.child_id], "           ")
    yield from (line for _, line in between_steps)
    yield from _decisions(account, {row.call_id for row in account.decisions} - {call.id for call in account.calls})
    called = {call.child_id for call in account.calls}
    others = [child.turn_id for child in account.subagents if child.parent_id == account.turn_id]
    yield from _tree(account, [child for child in others if child not in called], "         ")


def _compacted(parts: list[CompactionRow]) -> str:
    in_parts = f", in {len(parts)} parts" if len(parts) > 1 else ""
    unread_chars = sum(part.unread_chars for part in parts)
    unread = f"; it was so long that {unread_chars:,} characters reached no summary" if unread_chars else ""
    return f"the context was compacted ({parts[-1].how}{in_parts}){unread}"


def _decisions(account: Account, call_ids: set[str]) -> Iterator[str]:
    for row in account.decisions:
        if row.call_id in call_ids:
            yield f"           {row.tool} was {decision_text(row.approved, row.by, row.reason, row.arguments)}"


def _tree(account: Account, turn_ids: list[str] | list[str | None], indent: str) -> Iterator[str]:
    for child in (child for child in account.subagents if child.turn_id in turn_ids):
        stop = f" with {child.stop.code}" if child.stop else ""
        yield f"{indent}└─ {child.agent} {child.turn_id} {child.status}{stop}, {_count(child.usage.steps, 'step')}"
        yield from _tree(
            account, [c.turn_id for c in account.subagents if c.parent_id == child.turn_id], indent + "   "
        )


def _parts(row: RequestRow) -> tuple[int, int, int]:
    return row.instruction_tokens or 0, row.history_tokens or 0, row.tool_result_tokens or 0


def _outcome(row: RequestRow) -> str:
    waited = f"after {row.waited_s:.1f} s, " if row.waited_s else ""
    if row.outcome != "replied":
        return f"{waited}{row.error_class or row.outcome}: {preview(row.error or row.finish_reason or '', 100)}"
    if row.input_tokens is None:
        return f"{waited}usage unknown"
    cached = f" ({row.cached_tokens} cached)" if row.cached_tokens else ""
    cost = f", ${row.cost_usd:.4f}" if row.cost_usd else ""
    return f"{waited}{row.input_tokens} in{cached}, {row.output_tokens} out{cost}"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _usage(usage: Usage) -> str:
    cost = "cost unknown" if usage.cost_usd is None else f"${usage.cost_usd:.4f}"
    return (
        f"{_count(usage.steps, 'step')}, {_count(usage.model_requests, 'request')}, "
        f"{_count(usage.compactions, 'compaction')}, {usage.input_tokens} tokens in, {usage.output_tokens} out, {cost}"
    )
