"""Asks recorded turns again with today's agent, and compares the calls. Calls are answered from the record.

Until the calls differ, each step is asked from exactly the context that was recorded for it. After that, the replay
goes on from its own replies, for as long as the record has a result for each call that it makes.
"""

import asyncio
import json
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

from headway._inspect.asking import ModelResponse, ask_once, with_todays_tools
from headway._setup.agent import Agent, name_of
from headway._setup.project import Project
from headway._types.completion import RawCall
from headway._types.errors import HeadwayError, InvalidInput, UsageError
from headway._types.observation import Attempt
from headway._types.operations import Failed, Replied
from headway._types.recordings import ComparedCall, Comparison, Difference, RecordedConversation, RecordedTurn
from headway._types.records import Record, Reply, Result, ToolCall
from headway._types.requests import TurnRequest
from headway._types.stored import StoredTurn
from headway._types.text import digest, preview
from headway._types.turn import Usage
from headway.activities import faults
from headway.activities.model.interpret import prepare
from headway.activities.runtime import Runtime
from headway.activities.turn.spec import spec_for, with_own_instructions
from headway.policies.backoff import Backoff
from headway.policies.context.transcript import context_of, live
from headway.policies.models import comparing, replies

Calls = Sequence[tuple[ToolCall, Attempt]]

_RETRIES = 2
_LONGEST_PAUSE_SECONDS = 30
_EXTRA_STEPS = 5  # How far past the recorded number of steps a replay may go.


class _NoUsableReply(HeadwayError):
    """No model gave a usable reply."""


class _ReplayRuntime(Runtime):
    """Reads from the recording in place of the store, which it never opens."""

    records: Sequence[Record] = ()
    files: dict[str, bytes]

    async def transcript(self, conversation_id: str) -> list[Record]:
        return live(self.records)

    async def read_files(self, turn: StoredTurn, digests: Collection[str]) -> dict[str, bytes]:
        return {each: self.files[each] for each in digests if each in self.files}


def turns_to_replay(conversation: RecordedConversation) -> list[RecordedTurn]:
    return [each for each in conversation.turns if comparing.steps_of(conversation.records, each.turn.turn_id)]


async def replay(
    project: Project,
    conversations: Sequence[RecordedConversation],
    agent: Agent | str | None,
    models: Sequence[str],
    on_turn: Callable[[Comparison], object] | None,
) -> list[Comparison]:
    if isinstance(models, str):
        raise InvalidInput(f"models is a list, such as [{models!r}]")
    if not any(map(turns_to_replay, conversations)):  # An empty result would pass a check that all are the same.
        raise InvalidInput("there is nothing to replay, since no turn has a whole reply from a model of headway's")
    if isinstance(agent, Agent):
        project = project.with_agent(agent)
    runtime = _ReplayRuntime(project)
    comparisons = []
    try:
        for conversation in conversations:
            for recorded in turns_to_replay(conversation):
                name = recorded.turn.agent if agent is None else name_of(agent)
                replaying = _TurnReplay(runtime, conversation, recorded)
                # A task of its own keeps one turn's keys and tools from the next.
                comparisons.append(await asyncio.create_task(replaying.compare(name, models)))
                if on_turn:
                    on_turn(comparisons[-1])
    finally:
        await runtime.toolbox.close()
        await runtime.deps.close()
        await runtime.providers.close()
    return comparisons


class _TurnReplay:
    def __init__(self, runtime: _ReplayRuntime, conversation: RecordedConversation, recorded: RecordedTurn) -> None:
        self._runtime = runtime
        self._conversation = conversation
        self._recorded = recorded
        self._steps = comparing.steps_of(conversation.records, recorded.turn.turn_id)
        self._usage = Usage()
        self._difference: Difference | None = None

    async def compare(self, agent: str, models: Sequence[str]) -> Comparison:
        """Raises UsageError for what would spoil every turn, such as an unknown agent or a missing key."""
        view = self._recorded.turn
        answer = None
        error = None
        try:
            await self._open(agent, models)
            answer = await self._answer()
        except UsageError:
            raise
        except HeadwayError as problem:
            error = self._runtime.redacted(str(problem))
        except Exception as problem:  # The application's instructions, a hook or a normaliser has failed.
            error = faults.reported(self._runtime, problem)
        return Comparison(
            conversation_id=self._conversation.id,
            turn_id=view.turn_id,
            message=self._recorded.message,
            difference=self._difference,
            recorded_answer=view.output,
            replayed_answer=answer,
            recorded_usage=view.usage,
            replayed_usage=self._usage,
            error=error,
        )

    async def _open(self, agent: str, models: Sequence[str]) -> None:
        runtime = self._runtime
        recorded = self._recorded
        runtime.files = self._conversation.files
        runtime.records = self._conversation.records[: self._steps[0][0]]
        view = recorded.turn.but(agent=agent)
        request = TurnRequest.model_construct(agent=agent, context=recorded.context, models=tuple(models))
        spec = await with_own_instructions(
            runtime, await spec_for(runtime, request, view, None), view, recorded.message
        )
        self._turn = StoredTurn(view, recorded.message, spec, "", self._conversation.id, None, 0)

    async def _answer(self) -> object:
        """Follows the record until the calls differ. Gives today's answer, if the replay gets that far."""
        for context_ends, reply in self._steps:
            records = list(self._conversation.records[:context_ends])
            response = await self._ask(records)
            before = await self._as_read_today(reply)
            contracts = self._turn.spec.settings.contracts
            if not comparing.are_the_same([a for _, a in before], [a for _, a in response.calls], contracts):
                self._difference = Difference(step=reply.step, recorded=_shown(before), replayed=_shown(response.calls))
                return await self._continue_from_own_replies(records, response)
        return await self._output_of(response)

    async def _continue_from_own_replies(self, records: list[Record], response: ModelResponse) -> object:
        """Goes on after the calls have differed, for as long as the record has a result for each new call."""
        results = await self._unread_results(after=records[-1].id if records else 0)
        for _ in range(len(self._steps) + _EXTRA_STEPS):
            if not response.calls or not all(results.get(attempt.signature) for _, attempt in response.calls):
                break
            calls = tuple(
                call.but(id=digest(len(records), at, length=9)) for at, (call, _) in enumerate(response.calls)
            )
            bodies: list[Reply | Result] = [
                Reply(step=self._usage.steps, model="replayed", text=response.text, calls=calls)
            ]
            for call, (_, attempt) in zip(calls, response.calls, strict=True):
                recorded = results[attempt.signature]
                bodies.append((recorded.pop(0) if len(recorded) > 1 else recorded[0]).but(call_id=call.id))
            for body in bodies:
                records.append(Record(records[-1].id + 1 if records else 1, self._turn.id, body))
            response = await self._ask(records)
        return await self._output_of(response)

    async def _unread_results(self, after: int) -> dict[str, list[Result]]:
        """The turn's recorded results that the replay has yet to read, by their calls' signatures, oldest first."""
        later = (record.body for record in self._conversation.records if record.id > after)
        by_call = {body.call_id: body for body in later if isinstance(body, Result)}
        results = defaultdict(list)
        for _, reply in self._steps:
            for call, attempt in await self._as_read_today(reply):
                if call.id in by_call:
                    results[attempt.signature].append(by_call[call.id])
        return results

    async def _as_read_today(self, reply: Reply) -> Calls:
        """Validates recorded calls with today's tools, so that a new default or normaliser makes no difference."""
        turn = await with_todays_tools(self._runtime, self._turn, context_of(self._runtime.records))
        return [
            await prepare(self._runtime, turn, RawCall("", call.name, json.dumps(call.written)), call.id)
            for call in reply.calls
        ]

    async def _ask(self, records: Sequence[Record]) -> ModelResponse:
        """Tries each model of the chain that `before_request` passes."""
        turn = self._turn
        self._runtime.records = records
        problems = []
        for model in turn.spec.settings.chain:
            verdict = await self._runtime.hooks(turn.view, turn.spec).before_request(model)
            if not verdict.passed:
                problems.append(f"{model}: a hook refused it")
                continue
            response = await self._ask_with_retries(records, model)
            match response.verdict:
                case Replied(cut=None):
                    self._usage += Usage(steps=1, tool_calls=len(response.calls))
                    return response
                case Failed(failure=failure):
                    problems.append(f"{model}: {failure.error_class}: {preview(failure.message, 300)}")
                case _:
                    problems.append(f"{model}: its reply repeated itself, or ran into the output limit")
        raise _NoUsableReply("; ".join(problems))

    async def _ask_with_retries(self, records: Sequence[Record], model: str) -> ModelResponse:
        """Asks again after a failure that may pass."""
        pauses = Backoff(self._turn.spec.settings.fallback.backoff_seconds, _LONGEST_PAUSE_SECONDS)
        for retry in range(_RETRIES + 1):
            response = await ask_once(self._runtime, self._turn, context_of(records), model)
            self._usage += response.usage
            verdict = response.verdict
            if not (isinstance(verdict, Failed) and verdict.failure.passes) or retry == _RETRIES:
                break
            await asyncio.sleep(min(verdict.failure.retry_after_s or pauses.after(retry), _LONGEST_PAUSE_SECONDS))
        return response

    async def _output_of(self, response: ModelResponse) -> object:
        """Gives the answer as the user would get it, which is after `on_answer`."""
        if response.calls:
            return None
        verdict = await self._runtime.hooks(self._turn.view, self._turn.spec).on_answer(response.text)
        if not verdict.passed:
            raise _NoUsableReply(f"on_answer did not pass the answer: {verdict.text}")
        if self._turn.spec.typed:
            with suppress(ValueError):  # An answer that is not JSON is shown as its text.
                return json.loads(replies.unfenced(verdict.text))
        return verdict.text


def _shown(calls: Calls) -> tuple[ComparedCall, ...]:
    return tuple(ComparedCall(tool=call.name, arguments=call.arguments) for call, _ in calls)
