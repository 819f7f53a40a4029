"""Gets one reply: walks the chain, and compacts the context on the way when it must."""

from typing import Literal

from temporalio import workflow

from headway._types import operations as ops
from headway._types.failure import Failure
from headway._types.operations import (
    Compact,
    Degenerated,
    Failed,
    Halted,
    ModelRequest,
    NeedsCompaction,
    Replied,
    TruncatedEarly,
    Uninterpreted,
)
from headway._types.turn import Stop, StopCode, Usage
from headway.policies import wording
from headway.policies.models import fallback
from headway.policies.models.fallback import ChainProgress, Correct, Send, Shrink, Wait
from headway.policies.turn import limits
from headway.workflows.dispatch import Dispatcher, Fault, Unanswered
from headway.workflows.metrics import count
from headway.workflows.state import Asking, Compacting, State
from headway.workflows.status import StatusBoard
from headway.workflows.work import Assignment

_LONGEST_REQUEST_SECONDS = 12 * 3600  # The activity enforces the provider's own, shorter time-outs.
# After this the turn tries a model anyway, in case the store has lost its place.
_LONGEST_ON_WAIT_LIST_SECONDS = 3600


async def ask_model(dispatcher: Dispatcher, board: StatusBoard, asking: Asking) -> Replied | Stop:
    """Gives the step's reply, or the stop that says why there is none."""
    state = dispatcher.state
    chain = _Chain(dispatcher, board, asking)
    while True:
        if compacting := state.compacting:
            shrank = await compact(dispatcher, board, compacting)
            if compacting.retry:
                chain.make(Send(compacting.retry, "an overflow") if shrank else _move_on(compacting.retry))
        outcome = await chain.try_next()
        match outcome:
            case NeedsCompaction():
                state.compacting = compaction_for(state, asking.chain.model, "crowded")
                asking.may_compact = False
            case Shrink(progress):
                state.compacting = compaction_for(state, progress.model, "overflow", progress)
            case Correct(progress):
                await dispatcher.add_note(wording.STOP_REPEATING, "correct the model")
                chain.make(Send(progress, "it repeated itself"))
            case _:
                return outcome


def compaction_for(
    state: State,
    model: str,
    why: Literal["crowded", "overflow", "compact", "clear"],
    retry: ChainProgress | None = None,
) -> Compacting:
    wanted = Compact(
        number=state.next_serial(), model=model, why=why, edition=state.edition, window=state.windows.get(model)
    )
    return Compacting(wanted=wanted, retry=retry)


async def compact(dispatcher: Dispatcher, board: StatusBoard, compacting: Compacting) -> bool:
    """Returns whether the context shrank."""
    state = dispatcher.state
    shrank = await _compact_one_part(dispatcher, board, compacting)
    while compacting.has_more:  # The plan has at most `compaction.MAX_PARTS` parts.
        compacting.wanted = compacting.wanted.but(number=state.next_serial(), part=compacting.wanted.part + 1)
        compacting.asking = None
        await _compact_one_part(dispatcher, board, compacting)
    shrank = shrank or compacting.wanted.part > 1
    if shrank:
        state.spend(Usage(compactions=1))
    state.compacting = None
    return shrank


async def _compact_one_part(dispatcher: Dispatcher, board: StatusBoard, compacting: Compacting) -> bool:
    """Returns whether the context shrank. If no model summarises this part, all that is left loses its results."""
    state = dispatcher.state
    wanted = compacting.wanted
    clearing = wanted.why == "clear"
    if compacting.asking is None:
        compacting.has_more = False
        plan = await dispatcher.local(ops.PLAN_COMPACTION, wanted, f"plan a compaction ({wanted.why})")
        if not (clearing or plan.shrinks):
            return False
        is_over_a_limit = wanted.part > 1 and limits.check(
            state.spent, dispatcher.seconds_worked(), state.settings.limits
        )
        if plan.needs_summary and not (clearing or is_over_a_limit):  # A summary never waits for a model to come back.
            compacting.asking = state.new_asking(state.settings.fallback.but(deadline_seconds=0))
            compacting.has_more = plan.has_more
    if not (compacting.asking and await _summarise(_Chain(dispatcher, board, compacting.asking, wanted))):
        compacting.has_more = False
        await dispatcher.local(ops.DROP_RESULTS, wanted, "clear the context" if clearing else "drop old tool results")
    return True


async def _summarise(chain: "_Chain") -> bool:
    """Returns whether a model wrote the summary. If a model needs the request changed, the next one is tried."""
    while isinstance(outcome := await chain.try_next(), Shrink | Correct):
        chain.make(_move_on(outcome.progress))
    return isinstance(outcome, Replied)


def _move_on(progress: ChainProgress) -> Send | Wait | Stop:
    return fallback.move_on(progress, workflow.time(), workflow.random().random())


class _Chain:
    """Sends one step's or one summary's requests along the chain of models, as the fallback policy directs."""

    def __init__(
        self, dispatcher: Dispatcher, board: StatusBoard, asking: Asking, summary: Compact | None = None
    ) -> None:
        self._dispatcher = dispatcher
        self._board = board
        self._asking = asking
        self._summary = summary
        self._stop: Stop | None = None

    async def try_next(self) -> Replied | Stop | NeedsCompaction | Shrink | Correct:
        """Sends requests until one is answered, none is left, or the request itself must change."""
        dispatcher = self._dispatcher
        asking = self._asking
        while not self._stop:
            if asking.wait and (stop := await self._wait_for_a_model(asking.wait)):
                return stop
            if asking.not_before:
                await self._board.pause(asking.not_before, asking.after)
                asking.not_before = 0
            if stop := dispatcher.interruption():
                return stop
            try:
                answer = await self._request()
            except Unanswered as lost:
                return dispatcher.interruption() or Stop(
                    code=StopCode.PROVIDERS_EXHAUSTED, reason=f"{asking.chain.model}: {lost}"
                )
            if isinstance(answer, Replied):
                return answer
            if stop := dispatcher.interruption():
                return stop
            if isinstance(answer, NeedsCompaction):
                return answer
            if isinstance(answer, Halted):
                return answer.stop
            move = self._move_after(answer)
            if isinstance(move, Shrink | Correct):
                return move
            self.make(move)
        return self._stop

    def make(self, move: Send | Wait | Stop) -> None:
        """Records the policy's next move, which `try_next` then carries out."""
        asking = self._asking
        asking.wait = move if isinstance(move, Wait) else None
        self._stop = move if isinstance(move, Stop) else None
        if not isinstance(move, Send):
            return
        moved_on = move.progress.model != asking.chain.model
        if moved_on:
            count("fallbacks", model=asking.chain.model)
        asking.chain = move.progress
        asking.may_compact = moved_on
        asking.waited = move.delay
        asking.after = move.why
        asking.not_before = workflow.time() + move.delay if move.delay else 0

    async def _wait_for_a_model(self, wait: Wait) -> Stop | None:
        """Joins the models' wait lists and sleeps. Gives a stop if the wait has used up the turn's time."""
        dispatcher = self._dispatcher
        state = dispatcher.state
        began = workflow.time()
        rests = {model: max(at - began, 0) for model, at in wait.not_before.items()}
        longest = max(_LONGEST_ON_WAIT_LIST_SECONDS, min(rests.values()))
        if allowed := state.settings.limits.max_seconds:
            longest = min(longest, allowed - dispatcher.seconds_worked() + 0.01)
        joining = ops.JoinWaitList(
            rests=rests,
            since=self._asking.since or began,
            seconds=min(wait.until - began, longest),
            failures=wait.progress.failures,
        )
        state.inbox.called_to = None
        await dispatcher.local(ops.JOIN_WAIT_LIST, joining, f"stand in line for {', '.join(rests)}")
        await self._board.pause_on_wait_list(wait.until, wait.why, longest)
        self.make(fallback.woken(wait, state.inbox.called_to, workflow.time()))
        self._asking.waited = workflow.time() - began
        return limits.check(Usage(), dispatcher.seconds_worked(), state.settings.limits)

    def _move_after(self, answer: Failed | Degenerated | TruncatedEarly) -> fallback.Move:
        """Remembers what a failure has taught about the model, and asks the policy what to do next."""
        setback = answer.failure if isinstance(answer, Failed) else answer
        progress = self._asking.chain
        if isinstance(setback, Failure) and setback.window:
            self._dispatcher.state.windows[progress.model] = setback.window
        if isinstance(setback, Failure) and setback.refused:
            self._dispatcher.state.refused.setdefault(progress.model, []).append(setback.refused)
        if isinstance(setback, Failure) and setback.suspect:
            self._asking.suspects.setdefault(progress.model, []).append(setback.suspect)
        return fallback.after(progress, setback, workflow.time(), workflow.random().random())

    async def _request(self) -> Replied | Failed | Degenerated | TruncatedEarly | NeedsCompaction | Halted:
        dispatcher = self._dispatcher
        state = dispatcher.state
        asking = self._asking
        progress = asking.chain
        asking.number = asking.number or state.next_serial()
        ask = ModelRequest(
            number=asking.number,
            step=state.turn.usage.steps + 1,
            model=progress.model,
            edition=state.edition,
            window=state.windows.get(progress.model),
            insist=progress.deadline is None and (state.may_probe or (progress.retries > 0 and not progress.patient)),
            manner=progress.manner(workflow.time()),
            since=asking.since,
            without=tuple(state.refused.get(progress.model, ())),
            suspects=tuple(asking.suspects.get(progress.model, ())),
            may_compact=asking.may_compact,
            waited=round(asking.waited, 3),
            compaction=self._summary,
            answered=state.answered,
            may_park=state.settings.rules >= 2,
        )
        purpose = "summarise" if self._summary else f"step {ask.step}"
        summary = f"{purpose}: {ask.model}"
        if asking.after:
            summary += f", after {asking.after}"
        assignment = Assignment(dispatcher, ops.ASK_MODEL, ask, summary, dispatcher.interrupted)
        result = await assignment.result(_LONGEST_REQUEST_SECONDS)
        if not asking.charged:
            self._charge(result)
        if isinstance(result.answer, Uninterpreted):
            asking.charged = True  # The request keeps its number, so the same reply is read again after a fix.
            raise Fault(result.answer.cause)
        asking.number = None
        asking.charged = False
        return result.answer

    def _charge(self, result: ops.ModelResult) -> None:
        model = self._asking.chain.model
        answer = result.answer
        spent = result.spent
        self._dispatcher.state.spend(spent)
        outcome = answer.failure.error_class.value if isinstance(answer, Failed) else answer.kind
        count("requests", spent.model_requests, model=model, outcome=outcome)
        count("tokens", spent.input_tokens, model=model, direction="input")
        count("tokens", spent.output_tokens, model=model, direction="output")
