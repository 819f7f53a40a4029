"""The `replay` command. It needs no Temporal server and, for saved recordings, no store."""

import json
import os
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

from headway._cli.output import Exit, note, say, say_json
from headway._cli.store import workers_store
from headway._client.ids import as_id
from headway._inspect import recordings
from headway._inspect import replay as replaying
from headway._setup.project import Project
from headway._types.recordings import ComparedCall, Comparison, RecordedConversation
from headway._types.text import preview
from headway._types.turn import Usage

_ANSWER_CHARS = 400


async def replay(
    project: Project, sources: list[str], agent: str | None, models: Sequence[str], save: Path | None, as_json: bool
) -> int:
    chosen = project.imported_agent(agent) if agent and ":" in agent else agent
    conversations = [each for source in dict.fromkeys(sources) for each in await _read(project, source)]
    if save:
        recordings.save(save, conversations)
    total = sum(len(replaying.turns_to_replay(each)) for each in conversations)
    numbers = count(1)

    def show(comparison: Comparison) -> None:
        note(f"Replayed {next(numbers)} of {total}.", "dim")
        if not as_json:
            say("\n".join(_lines(comparison)) + "\n")

    comparisons = await replaying.replay(project, conversations, chosen, models, show)
    different = sum(each.difference is not None for each in comparisons)
    failed = sum(each.difference is None and each.error is not None for each in comparisons)
    if as_json:
        say_json([each.model_dump(mode="json") for each in comparisons])
    else:
        say(f"Of {total} turn(s), {different} made different calls, and {failed} could not be replayed.")
        say(f"Recorded: {_cost(sum((each.recorded_usage for each in comparisons), Usage()))}")
        say(f"Replayed: {_cost(sum((each.replayed_usage for each in comparisons), Usage()))}")
    if different:
        return Exit.FAILED
    return Exit.USAGE if failed else Exit.COMPLETED


async def _read(project: Project, source: str) -> list[RecordedConversation]:
    if recordings.is_a_file(source) or os.path.isfile(source):
        return recordings.load(Path(source))
    async with workers_store(project) as store:
        return [await store.recording(as_id(source, "a conversation's id"))]


def _lines(comparison: Comparison) -> Iterator[str]:
    difference = comparison.difference
    yield f"{comparison.turn_id} in {comparison.conversation_id}: {preview(comparison.message)}"
    if difference:
        yield f"  The calls differ at step {difference.step}."
        yield f"    recorded: {_calls(difference.recorded)}"
        yield f"    replayed: {_calls(difference.replayed)}"
    elif comparison.same:
        yield "  The calls are the same."
    if comparison.error:
        yield f"  It could not be replayed to its end: {comparison.error}"
    yield f"  Recorded answer: {_answer(comparison.recorded_answer)}"
    is_stranded = difference and comparison.replayed_answer is None and not comparison.error
    replayed = (
        "none, since the record has no result for its call" if is_stranded else _answer(comparison.replayed_answer)
    )
    yield f"  Replayed answer: {replayed}"
    yield f"  Cost: {_cost(comparison.recorded_usage)} then, and {_cost(comparison.replayed_usage)} now"


def _calls(calls: Sequence[ComparedCall]) -> str:
    shown = (f"{call.tool} {preview(json.dumps(call.arguments, ensure_ascii=False), 300)}" for call in calls)
    return "; ".join(shown) or "no call, but an answer"


def _answer(output: object) -> str:
    if output is None:
        return "none"
    return preview(output if isinstance(output, str) else json.dumps(output, ensure_ascii=False), _ANSWER_CHARS)


def _cost(usage: Usage) -> str:
    return f"{usage.total_tokens:,} tokens" + ("" if usage.cost_usd is None else f" (${usage.cost_usd:.4f})")
