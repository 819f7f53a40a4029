"""The parts of compaction that need no model."""

from headway._setup.catalogue import windows_of
from headway._types.errors import Unavailable, UsageError
from headway._types.operations import Compact, Compactable, Nothing
from headway._types.stored import StoredTurn
from headway.activities.runtime import Runtime, Session
from headway.policies.context import compaction, sizing
from headway.policies.context.transcript import Context


def token_budget_for(runtime: Runtime, turn: StoredTurn, model: str, learned: int | None) -> sizing.TokenBudget:
    window, listed = windows_of(runtime.project.config, model)
    return sizing.token_budget(turn.spec.settings.limits, window, learned, turn.message, listed)


def accepted_by(runtime: Runtime, model: str) -> frozenset[str]:
    """Gives the kinds of file that the model accepts."""
    try:
        return runtime.project.config.endpoint(model).accepts
    except UsageError:  # This worker does not know the model, which the request itself will report.
        return frozenset()


async def measure(
    runtime: Runtime, turn: StoredTurn, context: Context, model: str, budget: sizing.TokenBudget
) -> compaction.MeasuredPrompt:
    """Makes and measures the prompt, with the tools that the turn has now."""
    spec = await runtime.tools_of(turn).up_to_date(turn.spec, context.found, budget)
    return compaction.measure(context, spec, model, budget)


async def plan_for(runtime: Runtime, session: Session, request: Compact) -> compaction.Plan:
    """Gives the plan for the part of the history that is summarised next, which is usually all of it."""
    whole = await _whole_plan(runtime, session, request)
    if session.turn.spec.settings.rules < 2:  # Such a turn asks for one summary.
        return whole
    budget = token_budget_for(runtime, session.turn, request.model, request.window)
    return whole.first_part(budget, compaction.MAX_PARTS - request.part + 1)


async def _whole_plan(runtime: Runtime, session: Session, request: Compact) -> compaction.Plan:
    """The plan is cached until the transcript grows or the turn moves to another worker."""
    turn = session.turn
    key = (request.number, session.seen)
    if key not in session.plans:
        budget = token_budget_for(runtime, turn, request.model, request.window)
        context = session.context.for_a_model(accepted_by(runtime, request.model), budget)
        measured = await measure(runtime, turn, context, request.model, budget)
        keep_recent = turn.spec.settings.limits.keep_recent
        session.plans = {key: compaction.plan(measured, turn.id, keep_recent, overflowed=request.why == "overflow")}
    return session.plans[key]


async def plan_compaction(runtime: Runtime, request: Compact) -> Compactable:
    plan = await plan_for(runtime, await _current_session(runtime, request), request)
    return Compactable(shrinks=plan.frees > 0, needs_summary=plan.needs_summary, has_more=plan.has_more)


async def drop_results(runtime: Runtime, request: Compact) -> Nothing:
    session = await _current_session(runtime, request)
    if request.why == "clear":
        summary = compaction.cleared(session.context)
    else:
        summary = (await _whole_plan(runtime, session, request)).without_a_model()
    if not await runtime.ledger.add_summary(session.turn, request.number, summary, session.seen):
        raise Unavailable("the transcript changed while it was being compacted")
    return Nothing()


async def _current_session(runtime: Runtime, request: Compact) -> Session:
    session = await runtime.session(request.edition)
    session.catch_up(await runtime.ledger.transcript(session.turn.view.conversation_id, session.seen))
    return session
