"""Decides what a compaction keeps, and what stands in for the rest."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain

from headway._types.prompt import Exchange, Prompt, UserText, files_of
from headway._types.records import Message, Summary
from headway._types.settings import TurnSpec
from headway._types.text import clip, preview
from headway.policies import wording
from headway.policies.context.sizing import CHARS_PER_TOKEN, Size, TokenBudget, corrected, item_size, size_of, tokens
from headway.policies.context.transcript import Context, Unit, summary_text
from headway.policies.detector.fingerprint import attempt_of

MAX_TRIED = 20
MAX_PARTS = 20  # The most requests that one compaction makes, to summarise a history that is too long for one.
MAX_SUMMARY_TOKENS = 4000
_SHORTEST_SUMMARY_TOKENS = 150
_SHORTEST_CLIP = 200
_CLIP_MARK_CHARS = 36  # The length of the note that `clip` puts in the place of a text's middle.
_NO_SUMMARY = Summary(upto=0)


@dataclass(frozen=True)
class Plan:
    """What one compaction will do."""

    before: Summary | None  # The previous summary, which the new one takes in.
    old: tuple[Unit, ...]  # The units that the new summary replaces.
    pinned: tuple[int, ...]  # The ids of the records that stay whatever their age.
    clip: int | None  # The length to which the results that stay are shortened.
    summary_chars: int
    frees: int  # Roughly how many tokens it saves.
    needs_summary: bool
    files_upto: int = 0
    found: tuple[str, ...] = ()
    has_more: bool = False
    unread_chars: int = 0

    def first_part(self, budget: TokenBudget, parts_left: int) -> "Plan":
        """Gives the plan for the oldest units alone, if one request has no room for the gist of them all."""
        room = _request_chars(budget)
        room -= min(self.summary_chars, room * 2 // 3)  # For the summary of the parts before.
        lengths = [[len(line) + 1 for line in _lines(unit.item, results=True)] for unit in self.old]
        is_first = parts_left == MAX_PARTS
        if not self.needs_summary or (is_first and _has_room_for_the_gist(list(chain(*lengths)), room)):
            return self
        ends = list(accumulate(map(sum, lengths)))
        count = max(bisect_right(ends, max(room, math.ceil(ends[-1] / parts_left))), 1)
        is_read = _has_room_for_the_gist(list(chain(*lengths[:count])), room)
        part = replace(self, unread_chars=0 if is_read else ends[count - 1] - room)
        return part if count == len(self.old) else replace(part, old=self.old[:count], clip=None, has_more=True)

    def summary(self, text: str) -> Summary:
        earlier = self.before or _NO_SUMMARY
        return Summary(
            upto=max([earlier.upto, *(unit.last_id for unit in self.old)]),
            text=clip(text.strip(), self.summary_chars),
            tried=_latest([*earlier.tried, *_failures(self.old)], self.summary_chars),
            pinned=self.pinned,
            clip=self.clip,
            files_upto=max(earlier.files_upto, self.files_upto),
            found=self.found,
            unread_chars=self.unread_chars,
        )

    def without_a_model(self) -> Summary:
        """Keeps what was said and called, and drops the results."""
        text = (
            self._record(self.summary_chars, results=False) if self.needs_summary else (self.before or _NO_SUMMARY).text
        )
        return self.summary(text).but(how="dropped")

    def request(self, budget: TokenBudget, max_output_tokens: int | None) -> Prompt:
        history = UserText(self._record(_request_chars(budget), results=True))
        return Prompt(wording.SUMMARISE, (history,), (), max_output_tokens, is_summary=True)

    def _record(self, chars: int, results: bool) -> str:
        earlier = clip(self.before.text, chars * 2 // 3) if self.before else ""
        lines = [line for unit in self.old for line in _lines(unit.item, results)]
        left = chars - len(earlier)
        lengths = [len(line) + 1 for line in lines]
        marks = _CLIP_MARK_CHARS * sum(length > _SHORTEST_CLIP for length in lengths) if sum(lengths) > left else 0
        each = max(_level(lengths, left - marks - len(lines)), _SHORTEST_CLIP) if marks else left
        return f"{earlier}\n{clip(chr(10).join(clip(line, each) for line in lines), left)}".strip()


@dataclass(frozen=True)
class MeasuredPrompt:
    """A context, measured against one model's window."""

    context: Context
    prompt: Prompt
    size: Size
    estimate: int
    budget: TokenBudget

    @property
    def too_large(self) -> bool:
        return self.budget.refuse_at is not None and self.estimate > self.budget.refuse_at


def measure(context: Context, spec: TurnSpec, model: str, budget: TokenBudget) -> MeasuredPrompt:
    prompt = context.prompt(spec, spec.settings.limits.max_output_tokens)
    size = size_of(prompt)
    return MeasuredPrompt(context, prompt, size, corrected(size.total, prompt, model), budget)


def is_due(measured: MeasuredPrompt, turn_id: str, keep_recent: int) -> bool:
    """Says whether to compact: past the threshold, unless so little would go that every step would compact again."""
    if measured.estimate <= measured.budget.compact_at:
        return False
    planned = plan(measured, turn_id, keep_recent)
    if planned.files_upto or measured.estimate > measured.budget.tokens:
        return planned.frees > 0
    return planned.frees > planned.summary_chars // CHARS_PER_TOKEN


def plan(measured: MeasuredPrompt, turn_id: str, keep_recent: int, overflowed: bool = False) -> Plan:
    """Plans a compaction. Files go before text, except those of the turn's own message and of the newest unit."""
    context = measured.context
    before = measured.context.summary
    own = [unit for unit in context.units if unit.record.turn_id == turn_id and _from_a_person(unit)]
    pinned = {unit.record.id for unit in own[:1] + own[-1:]}
    seen = context.units[:-1] if own else context.units
    files = [file for unit in seen if unit.record.id not in pinned for file in files_of(unit.item)]
    freed = sum(file.tokens for file in files)
    if not freed:
        return replace(_plan_for_text(measured, pinned, keep_recent, overflowed), found=context.found)
    lighter = replace(
        measured,
        context=context.without_files(seen[-1].last_id, pinned),
        size=replace(measured.size, history=measured.size.history - freed),
        estimate=round(measured.estimate * (1 - freed / measured.size.total)),
    )
    # If the text alone is near the threshold too, a few more files would bring the next compaction.
    if own and lighter.estimate <= measured.budget.compact_at * 0.75:
        rest = Plan(
            before=before,
            old=(),
            pinned=tuple(sorted(pinned)),
            clip=(before or _NO_SUMMARY).clip,
            summary_chars=MAX_SUMMARY_TOKENS * CHARS_PER_TOKEN,
            frees=0,
            needs_summary=False,
        )
    else:
        rest = _plan_for_text(lighter, pinned, keep_recent, overflowed)
    return replace(rest, frees=rest.frees + freed, files_upto=seen[-1].last_id, found=context.found)


def _plan_for_text(measured: MeasuredPrompt, pinned: set[int], keep_recent: int, overflowed: bool) -> Plan:
    units = measured.context.units
    before = measured.context.summary
    sizes = [0 if unit.record.id in pinned else sum(item_size(unit.item)) for unit in units]

    movable = sum(sizes) + tokens(summary_text(before))
    fixed = measured.size.total - movable
    scale = measured.size.total / max(measured.estimate, 1)
    goal = (measured.budget.compact_at * scale - fixed) / 2
    ceiling = measured.budget.tokens * scale - fixed
    if overflowed:  # The estimate has just been proved wrong, so shrink the context regardless of it.
        goal = min(goal, movable / 3)
        ceiling = min(ceiling, movable * 2 / 3)
    summary_tokens = min(max(int(goal / 3), _SHORTEST_SUMMARY_TOKENS), MAX_SUMMARY_TOKENS)

    start = _first_kept(units, sizes, goal - summary_tokens, keep_recent, at_least=1 if pinned else 0)
    dropped = sum(sizes[:start])
    kept = sum(sizes[start:]) + (summary_tokens if dropped or before else 0)
    lengths = [len(s.text) for unit in units[start:] if isinstance(unit.item, Exchange) for s in unit.item.results]
    level = before.clip if before and not dropped else None
    if kept > ceiling:
        spare = sum(lengths) - int(kept - ceiling) * CHARS_PER_TOKEN
        level = max(_level(lengths, spare) - _SHORTEST_CLIP, _SHORTEST_CLIP)
    clipped = sum(max(0, length - level - _SHORTEST_CLIP) for length in lengths) if level else 0
    frees = dropped + clipped // CHARS_PER_TOKEN + max(0, tokens(before.text) - 2 * summary_tokens if before else 0)
    return Plan(
        before=before,
        old=units[:start],
        pinned=tuple(sorted(pinned)),
        clip=level,
        summary_chars=summary_tokens * CHARS_PER_TOKEN,
        frees=frees,
        needs_summary=dropped > 0,
    )


def _first_kept(units: Sequence[Unit], sizes: Sequence[int], room: float, keep_recent: int, at_least: int) -> int:
    """Gives the position of the oldest unit to keep. The newest `at_least` stay at any size, being still unread."""
    start = len(units)
    messages = 0
    while start > 0:
        optional = len(units) - start >= at_least
        if optional and (messages >= keep_recent or sizes[start - 1] > room):
            break
        start -= 1
        room -= sizes[start]
        item = units[start].item
        messages += 1 + (len(item.results) if isinstance(item, Exchange) else 0)
    return start


def cleared(context: Context) -> Summary:
    ids = [unit.last_id for unit in context.units]
    return Summary(upto=max([(context.summary or _NO_SUMMARY).upto, *ids]), how="cleared")


def _request_chars(budget: TokenBudget) -> int:
    """Gives the room in a request for a summary. That cannot be compacted, so a token counts as three characters."""
    return max(int(budget.tokens * 0.9) * 3 - len(wording.SUMMARISE), _SHORTEST_CLIP)


def _has_room_for_the_gist(lengths: Sequence[int], room: int) -> bool:
    """Long lines may be shortened to fit, but no line may be lost, and nor may over half of the text."""
    return (
        sum(lengths) <= 2 * room and sum(min(length, _SHORTEST_CLIP + _CLIP_MARK_CHARS) for length in lengths) <= room
    )


def _from_a_person(unit: Unit) -> bool:
    return isinstance(unit.record.body, Message) and unit.record.body.source != "headway"


def _level(lengths: Sequence[int], total: int) -> int:
    """The length to cut the longest texts to, so that all of them fit in `total`."""
    for done, length in enumerate(sorted(lengths)):
        if length > (share := total // (len(lengths) - done)):
            return share
        total -= length
    return max(lengths, default=0)


def _lines(item: UserText | Exchange, results: bool) -> Iterator[str]:
    if isinstance(item, UserText):
        yield f"User: {item.text}"
        return
    if item.reply.text and item.reply.unchecked != "all":  # A summary would carry a refused answer into later turns.
        yield f"Agent: {item.reply.text}"
    for call, shown in zip(item.reply.calls, item.results, strict=True):
        result = f"{'Error' if shown.failed else 'Result'}: {shown.text}" if results else f"Result {call.id} dropped."
        yield f"Called {attempt_of(call.name, call.written).preview}. {result}"


def _failures(units: Sequence[Unit]) -> Iterator[str]:
    for unit in units:
        if isinstance(unit.item, Exchange):
            for call, shown in zip(unit.item.reply.calls, unit.item.results, strict=True):
                if shown.failed:
                    yield f"{attempt_of(call.name, call.written).preview}: {preview(shown.text)}"


def _latest(lines: Sequence[str], chars: int) -> tuple[str, ...]:
    kept = list(dict.fromkeys(lines))[-MAX_TRIED:]
    while len(kept) > 1 and sum(map(len, kept)) > chars:
        kept.pop(0)
    return tuple(kept)
