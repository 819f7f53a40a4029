"""The parts of compaction that need no model."""

from headway._types.errors import Unavailable, UsageError
from headway._types.operations import Compact, Compactable, Nothing
from headway._types.stored import StoredTurn
from headway.activities.runtime import Runtime, Session
from headway.policies.context import compaction, sizing


def token_budget_for(runtime: Runtime, turn: StoredTurn, model: str, learned: int | None) -> sizing.TokenBudget:
    configured = runtime.project.config.models.get(model)
    return sizing.token_budget(
        turn.spec.settings.limits, configured.context_tokens if configured else None, learned, turn.message
    )


def accepted_by(runtime: Runtime, model: str) -> frozenset[str]:
    try:
        return runtime.project.config.endpoint(model).accepts
    except UsageError:  # The request will say so.
        return frozenset()


def plan_for(runtime: Runtime, session: Session, wanted: Compact) -> compaction.Plan:
    """It is worked out once, and again only if the turn moves to another worker or its transcript grows."""
    turn, key = session.turn, (wanted.number, session.seen)
    if key not in session.plans:
        budget = token_budget_for(runtime, turn, wanted.model, wanted.window)
        context = session.context.for_a_model(accepted_by(runtime, wanted.model), budget)
        measured = compaction.measure(context, turn.spec, wanted.model, budget)
        keep_recent = turn.spec.settings.limits.keep_recent
        session.plans = {key: compaction.plan(measured, turn.id, keep_recent, overflowed=wanted.why == "overflow")}
    return session.plans[key]


async def plan_compaction(runtime: Runtime, wanted: Compact) -> Compactable:
    plan = plan_for(runtime, await _caught_up(runtime, wanted), wanted)
    return Compactable(shrinks=plan.frees > 0, needs_summary=plan.needs_summary)


async def drop_results(runtime: Runtime, wanted: Compact) -> Nothing:
    session = await _caught_up(runtime, wanted)
    if wanted.why == "clear":
        summary = compaction.cleared(session.context)
    else:
        summary = plan_for(runtime, session, wanted).without_a_model()
    if not await runtime.ledger.add_summary(session.turn, wanted.number, summary, session.seen):
        raise Unavailable("the transcript changed while it was being compacted")
    return Nothing()


async def _caught_up(runtime: Runtime, wanted: Compact) -> Session:
    session = await runtime.session(wanted.edition)
    session.catch_up(await runtime.ledger.transcript(session.turn.view.conversation_id, session.seen))
    return session
