"""Decides which recorded replies a replay asks for again, and whether two steps made the same calls."""

from collections.abc import Mapping, Sequence

from headway._types.observation import Attempt
from headway._types.records import Record, Reply
from headway._types.settings import Contract
from headway.policies.context import delivery


def steps_of(records: Sequence[Record], turn_id: str) -> list[tuple[int, Reply]]:
    """A turn's replies that a model gave and that were acted on, each with the position at which its context ends.

    A reply that was cut off or refused is no step of its own: the reply that mends it is asked for in its place.
    """
    steps = []
    context_ends: int | None = None
    for position, record in enumerate(records):
        reply = record.body
        if record.turn_id != turn_id or not isinstance(reply, Reply) or reply.model in (delivery.AUTHOR, "imported"):
            continue
        if context_ends is None:
            context_ends = position
        if reply.calls or (reply.answer.is_answer and not reply.cut_short):
            steps.append((context_ends, reply))
            context_ends = None
    return steps


def are_the_same(recorded: Sequence[Attempt], replayed: Sequence[Attempt], contracts: Mapping[str, Contract]) -> bool:
    """The order of a step's calls matters only if one of them changes something."""
    before = [attempt.signature for attempt in recorded]
    after = [attempt.signature for attempt in replayed]
    only_look = all(contracts.get(attempt.tool, Contract()).effect in ("read", "poll") for attempt in recorded)
    return sorted(before) == sorted(after) if only_look else before == after
