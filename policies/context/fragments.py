"""Merges a reply's streamed fragments to save room, and splits them again for readers.

A reader's cursor is a record's id, and may point at any fragment. So a merged record takes the place of its last
fragment, which every reader who has more to read has yet to pass, and it remembers the ids of the others.
"""

from collections.abc import Iterable, Sequence
from itertools import groupby

from headway._types.records import Fragment, MergedFrom, Record

_MAX_IN_A_RUN = 500


def runs(fragments: Sequence[Record], shown_ids: Iterable[int]) -> list[list[Record]]:
    """Groups the fragments that can be merged: those of one kind that readers are shown with nothing between them.

    If another record lay inside a run, a page could end at it, and the reader would skip the run's beginning.
    """
    by_id = {record.id: record for record in fragments if not _body(record).merged_from}
    groups = groupby(sorted(shown_ids), lambda number: by_id[number].body.kind if number in by_id else None)
    unbroken = [[by_id[number] for number in numbers] for kind, numbers in groups if kind]
    bounded = (run[at : at + _MAX_IN_A_RUN] for run in unbroken for at in range(0, len(run), _MAX_IN_A_RUN))
    return [run for run in bounded if len(run) > 1]


def merged(run: Sequence[Record]) -> Fragment:
    last = run[-1]
    texts = [_body(record).text for record in run]
    parts = MergedFrom(
        last_id=last.id, ids_back=tuple(last.id - record.id for record in run), lengths=tuple(map(len, texts))
    )
    return _body(last).but(text="".join(texts), merged_from=parts)


def split(records: Iterable[Record], after: int) -> list[Record]:
    """The records since the id `after`, with each merged one as the fragments that it was made from."""
    return [part for record in records for part in _parts_of(record) if part.id > after]


def _parts_of(record: Record) -> list[Record]:
    body = record.body
    # A fork's copy has another id. No reader has seen its parts, so it stays whole.
    if not (isinstance(body, Fragment) and body.merged_from and body.merged_from.last_id == record.id):
        return [record]
    parts = []
    start = 0
    for back, length in zip(body.merged_from.ids_back, body.merged_from.lengths, strict=True):
        fragment = Fragment(kind=body.kind, request=body.request, text=body.text[start : start + length])
        parts.append(Record(record.id - back, record.turn_id, fragment))
        start += length
    return parts


def _body(record: Record) -> Fragment:
    assert isinstance(record.body, Fragment)
    return record.body
