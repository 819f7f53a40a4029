"""Shows a turn in the Temporal UI. The memo and the search attributes can be read with no worker running."""

import json

from temporalio import workflow
from temporalio.common import SearchAttributeKey

from headway._types import temporal_names as names
from headway._types.text import code_span, preview
from headway.policies.turn import previews
from headway.policies.turn.escalation import next_signal
from headway.workflows.state import State


def display(state: State) -> None:
    """Updates the workflow's memo and its current details."""
    store = {names.MEMO_STORE: state.store} if state.store else {}
    workflow.upsert_memo({**_lines(state), **store, names.MEMO_TURN: previews.for_memo(state.turn)})
    details = [f"**{state.turn.status}**"]
    details += [f"{name.title()}: {code_span(line, 1100)}" for name, line in _lines(state).items() if line]
    details += [f"Awaiting approval: {code_span(f'{call.tool}({call.arguments})', 500)}" for call in state.turn.pending]
    if state.turn.question:
        details.append(f"Question: {code_span(state.turn.question, 500)}")
    details += [f"Not approved: {code_span(call.problem, 400)}" for call in state.turn.pending if call.problem]
    workflow.set_current_details("\n\n".join(details))


def index(state: State) -> None:
    """Updates the search attributes that have changed."""
    turn = state.turn
    stop_code = turn.stop.code.value if turn.stop else None
    values = (turn.status.value, stop_code, names.as_keyword(turn.agent), names.as_keyword(turn.conversation_id))
    keys = map(SearchAttributeKey.for_keyword, names.SEARCH_ATTRIBUTES)
    current = workflow.info().typed_search_attributes
    changes = [
        key.value_set(value) if value else key.value_unset()
        for key, value in zip(keys, values, strict=True)
        if (value or None) != current.get(key)
    ]
    if changes and state.searchable:  # An attribute that is not registered would hang the workflow.
        workflow.upsert_search_attributes(changes)


def _lines(state: State) -> dict[str, str | None]:
    """The memo's fields for people: what the user asked, why the turn is held up, and which signal to send."""
    stop = state.turn.stop
    waiting = state.turn.waiting
    signal = next_signal(state.turn)
    why = None
    if stop:
        why = f"{stop.code}: {preview(stop.reason, 900)}"
    elif waiting:
        why = preview(waiting.reason, 900)
        if waiting.until:
            why += f" (until {waiting.until})"
    return {
        "asked": state.asked or None,
        "why": why,
        "next": f"send the signal {signal[0]} with {json.dumps(signal[1])}" if signal else None,
    }
