"""Answers one event from a coding agent. Each event is a new process, so the detector's memory is kept in files."""

import json
import os
import re
import signal
import sys
import time
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from headway._hooks import files, programs
from headway._hooks.programs import Json, Program
from headway._types.settings import Thresholds
from headway._types.text import digest, preview
from headway.guards._detector import Detector, Verdict
from headway.policies.detector import patterns

_TIMEOUT_SECONDS = 5
_MAX_EVENT_BYTES = 64 << 20
_REMEMBERED_CALLS = 256
_MOST_IN_A_FIRST_STEP = 16
_REMEMBERED_SUBJECTS = 256
_MOST_SUBAGENTS = 20
_FAILED = re.compile(
    r"\A(?:<tool_use_error>|Exit code [1-9])|^(?:Exit [Cc]ode:|Process exited with code) [1-9]", re.MULTILINE
)


class Session(BaseModel):
    """What the hook remembers of one agent since the user's last prompt."""

    prompt: str = ""
    detector: Json | None = None
    learned: dict[str, str] | None = None  # The project's learned warnings, as they were when the prompt came.
    batches: int = 0  # How many batches of calls the program has reported. Each is one step.
    refusals: int = 0
    is_first_step: bool = False  # True only if the hook saw the prompt begin.
    unanswered: list[tuple[str, str]] = Field(default_factory=list)  # Each call that was let through, and its warning.
    settled: list[str] = Field(default_factory=list)  # The ids of this batch's calls that have been counted.
    subagents: list[str] = Field(default_factory=list)  # Open calls of `Program.unnamed_subagents`.


class CallLog(BaseModel):
    """The latest calls of each `patterns.subject`: when, and whether they failed. Warnings are learned from it."""

    latest: dict[str, list[tuple[float, bool]]] = Field(default_factory=dict)


def answer_one(name: str, shadow: bool) -> None:
    """Reads an event from standard input, and prints the answer. On any error, the agent goes on as if unhooked."""

    def give_up(*_: object) -> None:
        raise TimeoutError(f"no answer in {_TIMEOUT_SECONDS} s")

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(_TIMEOUT_SECONDS)
    try:
        event = json.loads(sys.stdin.buffer.read(_MAX_EVENT_BYTES))
        answer = _answer(programs.BY_NAME[name], event, shadow)
        if answer and not shadow:
            print(json.dumps(answer))
    except Exception as error:
        print(f"headway hook: let this event pass: {type(error).__name__}: {preview(str(error))}", file=sys.stderr)
    finally:
        signal.alarm(0)


def _answer(program: Program, event: Json, shadow: bool) -> Json:
    if event["hook_event_name"] not in program.events:
        return {}
    named = os.environ.get(program.folder_variable)
    project_files = files.Files(Path(named) if named else files.project_of(Path(event.get("cwd") or ".")))
    with project_files.locked():
        path = project_files.session(event["session_id"], event.get("agent_id"))
        session = files.load(Session, path)
        log = files.load(CallLog, project_files.patterns)
        prompt = str(event.get("prompt_id") or event.get("turn_id") or session.prompt)
        afresh = program.events[event["hook_event_name"]] == "afresh"
        if afresh or prompt != session.prompt:
            seen_to_begin = afresh or session.is_first_step or bool(event.get("agent_id"))
            is_first_step = seen_to_begin and "batch" in program.events.values()
            session = Session(prompt=prompt, batches=session.batches, is_first_step=is_first_step)
        handler = _Handler(program, event, session, log, shadow)
        answer = handler.answer()
        files.replace(path, session.model_dump_json())
        files.replace(project_files.patterns, log.model_dump_json())
        for verdict in handler.verdicts_to_log:
            who = {"at": round(time.time()), "session_id": event["session_id"], "shadow": shadow}
            project_files.note(who | {"verdict": verdict.kind, "message": verdict.message})
    return answer


class _Handler:
    """Applies one event to a session, and gives the answer in the program's own form."""

    def __init__(self, program: Program, event: Json, session: Session, log: CallLog, shadow: bool) -> None:
        self._program = program
        self._event = event
        self._name = event["hook_event_name"]
        self._session = session
        self._log = log
        self._shadow = shadow
        self._detector = Detector(state=session.detector, **_thresholds_for(len(session.subagents)))
        found = (patterns.learn("", subject, latest) for subject, latest in log.latest.items())
        if session.learned is None:
            session.learned = patterns.warnings(p for p in found if p and patterns.faded(p, time.time()))
        self._detector._learned = session.learned
        self.verdicts_to_log: list[Verdict] = []

    def answer(self) -> Json:
        moment = self._program.events[self._name]
        answer = {}
        if moment == "before":
            answer = self._before(self._event)
        elif moment == "batch":
            answer = self._after_a_batch(self._event["tool_calls"])
        elif moment != "afresh":
            warning = self._observe(
                self._event, self._event.get("error" if moment == "failed" else "tool_response"), moment == "failed"
            )
            answer = {} if self._program.warns_before else programs.context(self._name, warning)
        self._session.detector = self._detector.state
        del self._session.unanswered[:-_REMEMBERED_CALLS]
        del self._session.settled[:-_REMEMBERED_CALLS]
        return answer

    def _before(self, call: Json) -> Json:
        verdict = self._check(call)
        if not (verdict.runs or self._shadow):
            self._session.settled.append(_id_of(call))  # A batch will list it, with our own words as its result.
            self._session.refusals += 1
            return self._program.refusal(self._name, verdict)
        self._session.unanswered.append((_id_of(call), verdict.message))
        if call["tool_name"] in self._program.unnamed_subagents:
            self._session.subagents = [*self._session.subagents, _id_of(call)][-_MOST_SUBAGENTS:]
        return programs.context(self._name, verdict.message) if self._program.warns_before else {}

    def _after_a_batch(self, calls: list[Json]) -> Json:
        """Ends a step. Only here are calls seen that failed before they ran, such as an edit of a missing text."""
        verdicts = [Verdict("allow")]
        for call in calls:
            if _id_of(call) not in self._session.settled:
                if _id_of(call) not in dict(self._session.unanswered):
                    verdicts.append(self._check(call))
                self._observe(call, call.get("tool_response"), False)
        self._session.batches += 1
        self._session.settled = []
        last = next((verdict for verdict in verdicts if verdict.kind == "stop"), verdicts[-1])
        return programs.stop(last) or programs.context(self._name, last.message)

    def _check(self, call: Json) -> Verdict:
        verdict = self._detector._check_unexplained(call["tool_name"], call.get("tool_input"), None, self._step)
        if verdict.message:
            self.verdicts_to_log.append(verdict)
        return verdict

    def _observe(self, call: Json, response: object, failed: bool) -> str:
        """Records a call's result, and gives the warning that the call got when it was checked."""
        session = self._session
        text = _text(response)
        failed = failed or (isinstance(response, dict) and bool(response.get("error")))
        tells_failures_apart = self._program.events[self._name] == "after" and self._program.warns_before
        if not tells_failures_apart:
            failed = failed or _FAILED.search(f"{text[:300]}\n{text[-300:]}") is not None
        attempt, outcome = self._detector._observe(
            call["tool_name"], call.get("tool_input"), text, failed, None, self._step
        )
        subject = patterns.subject(attempt.action, attempt.tool)
        latest = [(time.time(), outcome.went_wrong), *self._log.latest.pop(subject, ())]
        others = [*self._log.latest.items()][1 - _REMEMBERED_SUBJECTS :]
        self._log.latest = {**dict(others), subject: latest[: patterns.LEARNED_FROM]}
        if _id_of(call) in session.subagents:
            session.subagents.remove(_id_of(call))
        warning = dict(session.unanswered).get(_id_of(call), "")
        session.unanswered = [each for each in session.unanswered if each[0] != _id_of(call)]
        session.settled.append(_id_of(call))
        return warning

    @property
    def _step(self) -> object:
        """Names the current step, or gives None to let the detector guess where steps end.

        The hook may not be installed for batch events. So until one has come, only the first few calls count as one
        step.
        """
        session = self._session
        in_first = session.is_first_step and len(session.settled) < _MOST_IN_A_FIRST_STEP
        return session.batches or (f"first, {session.refusals}" if in_first else None)


def _thresholds_for(subagents: int) -> Json:
    """Sub-agents that cannot be told apart share one memory, so each of them gets its own share of tries."""
    usual = Thresholds()
    names = ("same_runs", "repeated_calls", "stale_calls", "failures")
    return {name: getattr(usual, name) * max(subagents, 1) for name in names}


def _id_of(call: Json) -> str:
    return str(call.get("tool_use_id") or digest(call["tool_name"], call.get("tool_input")))


def _text(response: Any) -> str:
    match response:
        case str():
            return response
        case {"stdout": str(out), "stderr": str(err)} if out or err:
            return f"{out}\n{err}".strip()
        case {"stdout": "", "stderr": "", **rest} if not rest.get("backgroundTaskId"):
            return ""
        case {"llmContent": content}:
            return _text(content)
    return json.dumps(response, sort_keys=True)
