"""Everything that headway itself says to a model."""

from headway._types.files import FileRef
from headway._types.turn import Stop
from headway.policies.control_tools import ESCALATE, EXPLAIN_RETRY, MARK_BLOCKED, SPLIT_TASK

PREAMBLE = (
    "Work towards a result that you have verified, then report it once and finish. "
    "A call that repeats without bringing anything new is questioned, then refused. "
    "After a failure, change your approach. If you cannot go on, split the task, mark it blocked, or escalate."
)
SHORT_PREAMBLE = "Use the tools where they help, and then answer."  # For a small model that has no instructions.

REUSED = "Not run again: this call repeats an earlier one, and nothing has changed since. Its result is reused."
REASON_ACCEPTED = "Noted. You have one more attempt."
REASON_NOT_NEEDED = "Noted. That buys no attempt: a reason counts only when it is asked for, and is new."
REASON_WITHHELD = "[The reason is withheld, because a hook did not pass it.]"
STOPPED_BY_MODEL = "The turn was stopped, as you asked."
NOT_RUN = "Not run: the turn was stopped first."
STEERED = "Not run: the user has sent a new message. Read it, and call again only if that is still right."
BEHIND_A_PENDING_CALL = "Not run: an earlier call of this reply is still pending."
ALREADY_PENDING = "Not run: you have made this very call already, and it is still pending. Answer now."
WAIT_WITHDRAWN = "The wait was cancelled, and no result will come. Whatever the call had started may still go on."
MASK_IN_ARGUMENTS = (
    "Error: not run, because the arguments hold [redacted], which only stands in for a secret that you were not shown. "
    "Writing it would destroy the real value. Leave that part alone, for example by editing around it."
)
PARTLY_DONE = "It may have had some or all of its effects. Check before you run it again."
NEVER_BEGUN = "Error: the call never began, and had no effect."
INTERRUPTED = "The call was interrupted. It may or may not have taken effect."
MAY_HAVE_HAPPENED = "The outcome is unknown: this call may have happened. Check before you repeat it."
REFUSED_BY_HOOK = "The application refused this."
ONLY_FOR_THE_USER = "[The tool also gave content that is meant only for the user.]"
FOUND_TOOLS = "You can now call these tools:"
FIND_IT_FIRST = "If it is one of your other tools, find it with find_tools first."
EMPTIED = "(empty)"
HIDDEN = "(previews are off)"
RESUMED = "A person has resumed this task. Go on."
STOP_REPEATING = (
    "Your last reply kept repeating itself, and was discarded. Answer again, briefly, saying each thing once."
)
CONTINUE = {
    "text": "Your reply was cut off by the output limit. Continue from exactly where it stopped.",
    "call": "Your tool call was cut off by the output limit, and did not run. Do it in smaller parts.",
}
SLIPS = {
    "thinking": "Your thinking used up the output limit before you answered. There is more room now.",
    "call_as_text": "You wrote a tool call as text, so it did not run. Make a real tool call, or answer in words.",
    "echo": "That only repeats a notice that was meant for you. Answer the user in your own words.",
    "only_thought": "That was only thinking, which the user does not see. Give your answer, or make a real tool call.",
}
CUT_SHORT = "Your last reply was cut short there, because the turn was stopped. The user has read that much of it."
GO_ON = "Go on."
PAUSED = "(paused)"
FILES_OF_THE_RESULTS = "These are the files that the results above name, in order."
SUMMARISE = (
    "Summarise this record of an agent's work, so that the agent can go on without it. "
    "Keep every fact, name, number and decision that may matter, and what is left to do. Reply with the summary alone."
)


def question(why: str, has_controls: bool = True) -> str:
    if not has_controls:
        return f"Not run: {why}. Say why this attempt will differ, in the message with which you call again."
    return f"Not run: {why}. Why will this attempt differ? Say so with {EXPLAIN_RETRY}, then call again."


def deny(why: str, has_controls: bool = True) -> str:
    if not has_controls:
        return f"Denied: {why}. Do not try it again. Do something else, or say what is in your way."
    return (
        f"Denied: {why}. Do not try it again. You can split the task ({SPLIT_TASK}), "
        f"mark it blocked with a reason ({MARK_BLOCKED}), or escalate ({ESCALATE})."
    )


def question_for_another_agent(why: str) -> str:
    return f"Not run: {why}. Think about why, and change your approach before you call again."


def denied_by_person(reason: str | None) -> str:
    return f"A person denied this call, and it did not run.{_their(reason)}"


def denied_before(reason: str | None) -> str:
    return f"Not run: a person has denied this very call already, and is not asked again.{_their(reason)}"


def edited_by_person(arguments: str, reason: str | None) -> str:
    return f"A person changed this call before it ran. Its arguments were: {arguments}{_their(reason)}"


def did_not_happen(times: int, why: str) -> str:
    return f"Error: the call was tried {times} times, and a check found that it never took effect. Cause: {why}."


def passed_down(message: str) -> str:
    return f"Meanwhile the user has written this. Heed whatever bears on your task:\n{message}"


def withheld(failed: bool) -> str:
    return f"The call {'failed' if failed else 'did happen'}, but its result could not be checked, and is withheld."


def file_named(file: FileRef) -> str:
    return f"[{file.name}: {file.media_type}, {file.size:,} bytes]"


def file_not_shown(file: FileRef, why: str) -> str:
    return f"[The {'PDF' if file.kind == 'pdf' else 'picture'} {file.name} is not shown: {why}.]"


def server_instructions(server: str, text: str) -> str:
    return f"The MCP server {server} says of its tools:\n{text}"


def about_skills(descriptions: dict[str, str]) -> str:
    lines = "".join(f"\n- {name}: {description}" for name, description in descriptions.items())
    return (
        lines and f"You have these skills. When one fits the task, read it with read_skill first, and follow it.{lines}"
    )


def about_find_tools(topics: str) -> str:
    return (
        "You have more tools than are listed. Search for them by a few words that say what you need to do, or by their "
        f"names, and then call them. Search before you say that something cannot be done. They cover: {topics}."
    )


def found_no_tools(topics: str) -> str:
    return f"No matching tools. Try other words. The tools cover: {topics}."


def late_result(call: str, text: str, failed: bool) -> str:
    return (
        f"The outcome of the earlier call {call} is now known, and replaces whatever was said of it. "
        f"It {'failed' if failed else 'did happen'}, and its result was:\n{text}"
    )


def still_pending(reason: str, is_timer: bool) -> str:
    state = "Still sleeping" if is_timer else "Still pending"
    promise = "You will be woken when the time is up" if is_timer else "You will be given its result when that comes"
    return (
        f"{state}: {reason}\n{promise}, even after you have answered, so do not call it again or wait for it. "
        "Attend to any new message, and answer now. Say where things stand."
    )


def left_pending(calls: list[str]) -> str:
    return (
        f"The sub-agent has left these calls pending: {', '.join(calls)}. "
        "You will be given their results when those come, even after you have answered, so do not repeat them."
    )


def wait_is_over(call: str) -> str:
    return f"The wait for the earlier call {call} is over."


def slept(seconds: float, reason: str) -> str:
    return f"Slept for {seconds:.10g} s. The reason was: {reason}"


def sleep_too_long(longest: float) -> str:
    return f"Error: you cannot sleep for more than {longest:.10g} s."


def no_result_came(seconds: float) -> str:
    return f"its result did not come within {seconds:.10g} s"


def never_took_effect(why: str) -> str:
    return f"Error: {why}, and a check found that the call never took effect."


def fork_notice(writes: list[str], left_out: int, pending: list[str]) -> str:
    """`writes` and `pending` are lines, and `left_out` counts the earlier writes that have no line."""
    parts = ["This conversation was rewound to this point."]
    if writes:
        earlier = [f"{left_out} earlier calls, which are not listed"] if left_out else []
        parts.append(
            "These calls were made in the part that was removed, and rewinding has not undone them. "
            "Do not make them again unless the user asks you to:"
        )
        parts += [f"- {line}" for line in (*earlier, *writes)]
    if pending:
        parts.append(f"The outcomes of these pending calls will not reach you here: {', '.join(pending)}.")
    return "\n".join(parts)


def write_made(call: str, result: str | None) -> str:
    return f"{call}, which may or may not have happened" if result is None else f"{call}, which gave: {result}"


def made_before_rewind(call: str) -> str:
    """For the person who is asked to approve a call."""
    return f"Before this message was edited or regenerated, the agent called {call}. That has not been undone."


def withdrawn(call: str) -> str:
    return f"About the earlier call {call}: {WAIT_WITHDRAWN}"


def _their(reason: str | None) -> str:
    return f" Their reason: {reason}" if reason else ""


def too_many_agents(depth: int, fan_out: int) -> str:
    return f"Not run: sub-agents may go {depth} deep, and {fan_out} to a step. Do this yourself, or later."


def correct_answer(problem: str) -> str:
    return f"That answer does not fit the schema: {problem}. Reply again, with the JSON alone."


def answer_format(schema: str) -> str:
    return f"Give your final answer as JSON alone, fitting this schema: {schema}"


def for_manager(agent: str, task: str, stop: Stop) -> str:
    evidence = "".join(f"\n- {line}" for line in stop.evidence)
    return (
        f"The agent {agent} has stopped with {stop.code}: {stop.reason}{evidence}\n\nIts task was:\n{task}\n\n"
        f"Reply with guidance that lets it go on. If only a person can help, call {ESCALATE}."
    )
