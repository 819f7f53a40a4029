"""The parts of compaction that need no model."""

from collections.abc import Sequence

from headway._types.errors import Unavailable
from headway._types.operations import Compact, Compactable, Nothing
from headway._types.records import Record
from headway._types.stored import StoredTurn
from headway.activities.runtime import Runtime
from headway.policies.context import compaction, sizing
from headway.policies.context.transcript import context_of


def token_budget_for(runtime: Runtime, turn: StoredTurn, model: str, learned: int | None) -> sizing.TokenBudget:
    configured = runtime.project.config.models.get(model)
    return sizing.token_budget(
        turn.spec.settings.limits, configured.context_tokens if configured else None, learned, turn.message
    )


def plan_for(runtime: Runtime, turn: StoredTurn, records: Sequence[Record], wanted: Compact) -> compaction.Plan:
    budget = token_budget_for(runtime, turn, wanted.model, wanted.window)
    measured = compaction.measure(context_of(records), turn.spec, wanted.model, budget)
    keep_recent = turn.spec.settings.limits.keep_recent
    return compaction.plan(measured, turn.view.turn_id, keep_recent, overflowed=wanted.why == "overflow")


async def plan_compaction(runtime: Runtime, wanted: Compact) -> Compactable:
    plan = plan_for(runtime, *await _context(runtime, wanted), wanted)
    return Compactable(shrinks=plan.frees > 0, needs_summary=plan.needs_summary)


async def drop_results(runtime: Runtime, wanted: Compact) -> Nothing:
    turn, records = await _context(runtime, wanted)
    if wanted.why == "clear":
        summary = compaction.cleared(context_of(records))
    else:
        summary = plan_for(runtime, turn, records, wanted).without_a_model()
    if not await runtime.ledger.add_summary(turn, wanted.number, summary, records[-1].id if records else 0):
        raise Unavailable("the transcript changed while it was being compacted")
    return Nothing()


async def _context(runtime: Runtime, wanted: Compact) -> tuple[StoredTurn, list[Record]]:
    session = await runtime.session(wanted.edition)
    return session.turn, session.catch_up(
        await runtime.ledger.transcript(session.turn.view.conversation_id, session.seen)
    )
