"""Waits for the user's answer to `ask_user`."""

import asyncio

from temporalio import workflow

from headway._types import operations as ops
from headway._types import temporal_names as names
from headway._types.observation import CallPosition
from headway._types.turn import Status, Stop, StopCode
from headway.workflows.dispatch import Dispatcher, Ended
from headway.workflows.state import OwnQuestion
from headway.workflows.status import StatusBoard, tell


async def ask(dispatcher: Dispatcher, board: StatusBoard, slot: CallPosition) -> bool:
    """Returns whether the call has its answer. If not, the turn was escalated or steered first."""
    state = dispatcher.state
    answers = state.inbox.answers
    seconds = state.settings.limits.max_wait_seconds
    if state.own_question is None:
        question = await dispatcher.local(ops.READ_QUESTION, ops.ShowCall(slot=slot), "read the question")
        state.own_question = OwnQuestion(question=question, deadline=workflow.time() + seconds)
    own = state.own_question
    question_id = own.question.id
    answered = False
    while not answered and (question_id in answers or not dispatcher.diverted()):
        if question_id in answers:
            answered = await _take(dispatcher, board, slot, question_id)
            continue
        await board.announce()
        if not await dispatcher.wait(
            lambda: question_id in answers or dispatcher.diverted(), own.deadline - workflow.time(), "the user's answer"
        ):
            reason = f"max_wait_seconds reached: no one answered its question in {seconds:g} s"
            raise Ended(Status.FAILED, Stop(code=StopCode.LIMIT_REACHED, reason=reason))
    dispatcher.interruption()
    state.own_question = None
    answers.pop(question_id, None)
    return answered


async def _take(dispatcher: Dispatcher, board: StatusBoard, slot: CallPosition, question_id: str) -> bool:
    """Stores the answer as the call's result. Returns False if the message has been used elsewhere."""
    inbox = dispatcher.state.inbox
    answer = inbox.answers[question_id]
    taken = await dispatcher.local(ops.TAKE_ANSWER, ops.TakeAnswer(slot=slot, answer=answer), "take the answer")
    if not taken.is_new:
        del inbox.answers[question_id]
        await board.report_to_parent()  # The parent stopped showing the question, and must show it again.
    elif answer.turn_id:
        # This signal is not awaited, because the delay would let the sender still see the question that it has
        # answered. If the signal is lost, the answer's own turn finds out when it next checks the queue.
        asyncio.create_task(tell(answer.turn_id, names.WAKE, None))  # noqa: RUF006
    return taken.is_new
