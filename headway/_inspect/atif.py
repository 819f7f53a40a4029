"""Reads trajectories in the Agent Trajectory Interchange Format."""

from collections.abc import Iterator
from typing import Any

from headway._inspect import chat
from headway._inspect.chat import Json


def is_trajectory(value: Any) -> bool:
    return isinstance(value, dict) and "schema_version" in value and isinstance(value.get("steps"), list)


def messages_of(trajectory: Json) -> Iterator[Json]:
    """Yields a trajectory as chat messages. Most agents put results in their calls' step, and some in the next."""
    steps = [step for step in trajectory["steps"] if not step.get("is_copied_context")]
    results_come_late = _results_come_late(steps)
    unanswered: list[Any] = []
    for number, step in enumerate(steps):
        calls = [
            (call.get("tool_call_id") or f"{number}.{place}", call["function_name"], call.get("arguments"))
            for place, call in enumerate(step.get("tool_calls") or ())
        ]
        answers_earlier_calls = bool(unanswered and _results(step)) and (results_come_late or not calls)
        if answers_earlier_calls:
            yield from _answers(step, unanswered)
            unanswered = []
        if step["source"] == "agent":
            yield chat.reply(step.get("message"), calls, step.get("metrics"))
        elif step["source"] == "user" and not answers_earlier_calls:
            yield chat.user(step.get("message"))
        if calls:
            unanswered = [call_id for call_id, _, _ in calls]
        if _results(step) and not answers_earlier_calls:
            yield from _answers(step, unanswered)
            unanswered = []


def _results_come_late(steps: list[Json]) -> bool:
    """Says whether results are in the step after their calls, going by the first calls and the last results."""
    first_calls = next((step for step in steps if step.get("tool_calls")), None)
    last_results = next((step for step in reversed(steps) if _results(step)), None)
    return bool(first_calls and last_results and not _results(first_calls) and not last_results.get("tool_calls"))


def _results(step: Json) -> list[Json]:
    return (step.get("observation") or {}).get("results") or []


def _answers(step: Json, call_ids: list[Any]) -> Iterator[Json]:
    results = _results(step)
    for place, result in enumerate(results):
        failed = any((part.get("extra") or {}).get("tool_result_is_error") is True for part in (result, step))
        # With no id, a result is in its call's place, or it is the screen after all of the calls.
        own = call_ids[place if len(results) == len(call_ids) else -1] if call_ids else None
        yield chat.result(result.get("source_call_id") or own, result.get("content"), failed)
