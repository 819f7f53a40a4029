"""Builds what a model is shown from the transcript. The same records always give the same prompt."""

from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from headway._types.files import MAX_BYTES_TOGETHER, MAX_FILES, FileRef
from headway._types.prompt import Exchange, Prompt, ToolOutput, UserText, files_of
from headway._types.records import Body, LateResult, Message, Record, Reply, Result, Summary
from headway._types.settings import TurnSpec
from headway._types.text import clip
from headway.policies import control_tools, wording
from headway.policies.context import on_demand
from headway.policies.context.sizing import TokenBudget

Part = TypeVar("Part", UserText, ToolOutput)

_SHARE_KEPT = 0.25  # When a request's files pass their limits, old ones go until this share of the limits is left.


@dataclass(frozen=True, slots=True)
class Unit:
    """A message, or a reply with its results. Compaction cuts only between units."""

    record: Record
    last_id: int
    item: UserText | Exchange


@dataclass(frozen=True)
class Context:
    summary: Summary | None
    units: tuple[Unit, ...]
    needs_controls: bool
    notices: tuple[str, ...] = ()  # The latest of headway's own words to the model.
    found: tuple[str, ...] = ()  # The tools that `find_tools` has found, oldest first and with repeats.

    def prompt(self, spec: TurnSpec, max_output_tokens: int | None) -> Prompt:
        offered = spec.controls == "always" or (spec.controls == "when_needed" and self.needs_controls)
        tools = tuple(tool for tool in spec.tools if offered or tool.name not in control_tools.CONTROL_TOOLS)
        opening = (UserText(text),) if (text := summary_text(self.summary)) else ()
        items = (*opening, *(unit.item for unit in self.units))
        return Prompt(spec.instructions, items, tools, max_output_tokens, is_compacted=self.summary is not None)

    def showing(self, why_not: Callable[[Unit, FileRef], str | None]) -> "Context":
        """Puts a line of text in the place of each file that has a reason against it, taking the newest first."""

        def part(unit: Unit, shown: Part) -> Part:
            reasons: list[tuple[FileRef, str | None]] = [(file, why_not(unit, file)) for file in shown.files]
            lines = [shown.text, *(wording.file_not_shown(file, why) for file, why in reasons if why)]
            return replace(shown, text="\n".join(filter(None, lines)), files=tuple(f for f, why in reasons if not why))

        def whole(unit: Unit) -> Unit:
            if isinstance(item := unit.item, UserText):
                return replace(unit, item=part(unit, item))
            return replace(unit, item=replace(item, results=tuple(part(unit, shown) for shown in item.results)))

        return replace(self, units=tuple(reversed([whole(u) if files_of(u.item) else u for u in reversed(self.units)])))

    def for_a_model(self, accepts: Collection[str], budget: TokenBudget) -> "Context":
        def why_not(unit: Unit, file: FileRef) -> str | None:
            if file.kind not in accepts:
                return "this model cannot take it"
            is_too_long = isinstance(unit.item, Exchange) and budget.is_known and file.tokens > budget.compact_at
            return "it is too long for this model's window" if is_too_long else None

        return self.showing(why_not)._with_the_newest_files()

    def _with_the_newest_files(self) -> "Context":
        """Old files go in batches, because each change to an early message costs the provider's prompt cache."""
        shown: deque[tuple[int, FileRef]] = deque()  # Each with its unit's id, oldest first.

        def is_over(share: float) -> bool:
            return len(shown) > MAX_FILES * share or sum(file.size for _, file in shown) > MAX_BYTES_TOGETHER * share

        for unit in self.units:
            files = files_of(unit.item)
            shown.extend((unit.record.id, file) for file in files)
            if files and is_over(1):
                while is_over(1) or (is_over(_SHARE_KEPT) and shown[0][0] != unit.record.id):
                    shown.popleft()
        kept = Counter(shown)

        def why_not(unit: Unit, file: FileRef) -> str | None:
            kept[unit.record.id, file] -= 1
            return "there are too many newer files" if kept[unit.record.id, file] < 0 else None

        return self.showing(why_not)

    def without_files(self, upto: int, pinned: Collection[int]) -> "Context":
        def why_not(unit: Unit, _: FileRef) -> str | None:
            return "it was dropped to save room" if unit.last_id <= upto and unit.record.id not in pinned else None

        return self.showing(why_not) if upto else self

    def first_step(self, turn_id: str) -> int:
        """The earliest of a turn's steps that is still shown."""
        replies = (unit.record.body for unit in self.units if unit.record.turn_id == turn_id)
        return next((reply.step for reply in replies if isinstance(reply, Reply)), 0) if self.summary else 0


def live(records: Sequence[Record]) -> list[Record]:
    """The latest summary, and the records that it does not stand in for."""
    latest = _latest_summary(records)
    if latest is None:
        return list(records)
    summary_id, summary = latest
    return [
        record
        for record in records
        if record.id == summary_id
        or (not isinstance(record.body, Summary) and (record.id > summary.upto or record.id in summary.pinned))
    ]


def context_of(records: Sequence[Record]) -> Context:
    records = live(records)
    summary_id, summary = _latest_summary(records) or (0, None)
    results = {r.body.call_id: (r.id, r.body) for r in records if isinstance(r.body, Result)}
    in_place = _late_but_unread(records)
    current_turn = next((record.turn_id for record in reversed(records) if isinstance(record.body, Message)), None)
    shown_whole: set[str] = set()

    def show(call_id: str) -> ToolOutput:
        if call_id not in results:  # The turn was terminated. Providers reject a call with no result.
            return ToolOutput(wording.INTERRUPTED, failed=True)
        record_id, result = results[call_id]
        if late := in_place.get(call_id):
            return ToolOutput(late.text or "(no output)", late.failed)
        is_shown_above = result.same_as in shown_whole and not (result.files and summary and summary.files_upto)
        text = "" if is_shown_above else result.text
        if summary and summary.clip and record_id < summary_id and len(text) > summary.clip:
            text = (
                f"{clip(text, summary.clip)}\n[{control_tools.READ_RESULT}(id={call_id!r}, offset=0) gives all of it.]"
            )
        elif text:
            shown_whole.add(call_id)
        if result.note:
            text = f"{text}\n\n[{result.note}]".lstrip()
        return ToolOutput(text or "(no output)", result.ran.outcome.failed, () if is_shown_above else result.files)

    def units() -> Iterator[Unit]:
        for record in records:
            if isinstance(body := record.body, Message):
                yield Unit(record, record.id, UserText(body.text, body.files))
            elif isinstance(body, LateResult) and body.call_id not in in_place:
                outcome = wording.late_result(body.preview, body.text, body.failed)
                yield Unit(record, record.id, UserText(wording.withdrawn(body.preview) if body.withdrawn else outcome))
            elif isinstance(body, Reply) and not _is_withheld(body, record.turn_id == current_turn):
                last_id = max((results[call.id][0] for call in body.calls if call.id in results), default=record.id)
                yield Unit(record, last_id, Exchange(body, tuple(show(call.id) for call in body.calls)))

    needs_controls = any(result.refused or result.total_chars for _, result in results.values())
    notices = (wording.PREAMBLE, *(text for record in records[-20:] if (text := _notice_in(record.body))))
    found = [*(summary.found if summary else ())]
    for record_id, result in results.values():
        if record_id > summary_id:
            found += reversed(result.found)  # The best match comes last, so that it is the last to be dropped.
    needs_controls = needs_controls or bool(summary and summary.clip)
    context = Context(summary, tuple(units()), needs_controls, notices, tuple(found[-on_demand.MAX_REMEMBERED :]))
    return context.without_files(summary.files_upto, summary.pinned) if summary else context


def summary_text(summary: Summary | None) -> str:
    if summary is None:
        return ""
    parts = [f"Earlier in this conversation:\n{summary.text}"] if summary.text else []
    if summary.tried:
        parts.append("Already tried, and failed:\n" + "\n".join(f"- {line}" for line in summary.tried))
    return "\n\n".join(parts)


def _is_withheld(reply: Reply, is_of_this_turn: bool) -> bool:
    """Whether the model must not be shown an answer that `on_answer` has not passed.

    It sees a refused one only while it is correcting that answer, and never sees one that was blocked.
    """
    return reply.unchecked == "all" and (reply.answer.stop is not None or not is_of_this_turn)


def _notice_in(body: Body) -> str:
    if isinstance(body, Result):
        return body.text if body.refused else ""
    return body.text if isinstance(body, Message) and body.source == "headway" else ""


def _late_but_unread(records: Iterable[Record]) -> dict[str, LateResult]:
    """A late result takes the place of the lost one if no one has spoken since. Otherwise it is told as news."""
    found = {}
    unread: set[str] = set()
    for body in (record.body for record in records):
        if isinstance(body, Result):
            unread.add(body.call_id)
        elif not isinstance(body, LateResult):
            unread.clear()
        elif body.call_id in unread:
            found[body.call_id] = body
    return found


def _latest_summary(records: Iterable[Record]) -> tuple[int, Summary] | None:
    summaries = [(record.id, record.body) for record in records if isinstance(record.body, Summary)]
    return summaries[-1] if summaries else None
