"""Decides what a fork tells its model, and how a summary reads in the copy."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence

from headway._types.records import Body, LateResult, Result, Started, Summary, Withheld, Write, WritesMade
from headway._types.text import preview
from headway.policies import wording

KINDS = ("call", "result", "late_result", "withheld", "writes")
_MAX_LISTED = 50
_RESULT_CHARS = 200


def writes_in(bodies: Iterable[Body]) -> list[Write]:
    """The writes that have happened or may have, oldest first. One that plainly failed is left out."""
    writes: dict[str, Write] = {}
    failed: set[str] = set()
    for body in bodies:
        match body:
            case WritesMade():
                writes |= {write.call_id: write for write in body.writes}
            case Started(effect="write" | "idempotent" | None):  # 0.1 did not record the effect.
                writes[body.call_id] = Write(call_id=body.call_id, tool=body.tool, preview=body.preview, result=None)
            case Result() if body.ran.unknown:
                pass
            case Result():
                _settle(writes, failed, body.outcome_of or body.call_id, body.text, body.ran.outcome.failed)
            case LateResult(withdrawn=False):
                _settle(writes, failed, body.call_id, body.text, body.failed)
            case Withheld():
                _settle(writes, failed, body.call_id, wording.withheld(body.failed), body.failed)
    return [write for write in writes.values() if write.call_id not in failed]


def _settle(writes: dict[str, Write], failed: set[str], call_id: str, text: str, has_failed: bool) -> None:
    if call_id in writes:
        writes[call_id] = writes[call_id].but(result=preview(text, _RESULT_CHARS))
        if has_failed:
            failed.add(call_id)


def notice(writes: Sequence[Write], pending: list[str]) -> str:
    """What the model is told. It is empty if the fork leaves nothing out that matters."""
    lines = [wording.write_made(write.preview, write.result) for write in writes[-_MAX_LISTED:]]
    return wording.fork_notice(lines, len(writes) - len(lines), pending) if writes or pending else ""


def renumbered(summary: Summary, new_ids: Mapping[int, int]) -> Summary:
    """A summary refers to records by id. `new_ids` gives each copy's id by its original's, in rising order."""
    originals = list(new_ids)

    def last_copy_upto(record_id: int) -> int:
        position = bisect_right(originals, record_id)
        return new_ids[originals[position - 1]] if position else 0

    return summary.but(
        upto=last_copy_upto(summary.upto),
        files_upto=last_copy_upto(summary.files_upto),
        pinned=tuple(new_ids[each] for each in summary.pinned if each in new_ids),
    )
