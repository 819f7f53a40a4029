"""The parts of compaction that need no model."""

from collections.abc import Sequence

from headway._store.turns import StoredTurn
from headway._types.operations import Compact, Compactable, Nothing
from headway._types.records import Record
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


def summary_key(wanted: Compact) -> str:
    return f"summary/{wanted.number}"


async def plan_compaction(runtime: Runtime, wanted: Compact) -> Compactable:
    session = await runtime.session(wanted.edition)
    plan = plan_for(runtime, session.turn, await runtime.store.read(session.catch_up), wanted)
    return Compactable(shrinks=plan.frees > 0, needs_summary=plan.needs_summary)


async def drop_results(runtime: Runtime, wanted: Compact) -> Nothing:
    session = await runtime.session(wanted.edition)
    records = await runtime.store.read(session.catch_up)
    if wanted.why == "clear":
        summary = compaction.cleared(context_of(records))
    else:
        summary = plan_for(runtime, session.turn, records, wanted).without_a_model()
    await runtime.store.write(session.turn.log.append, {summary_key(wanted): summary})
    return Nothing()
