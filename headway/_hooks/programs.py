"""What each program calls its events, and what it must be told. No answer ever grants a permission."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from headway.guards._detector import Verdict
from headway.policies import wording

Moment = Literal["before", "after", "failed", "batch", "afresh"]
Json = dict[str, Any]


@dataclass(frozen=True)
class Program:
    """How one coding agent is hooked."""

    settings: str  # The path of its settings file, from the project's folder.
    events: Mapping[str, Moment]
    refusal: Callable[[str, Verdict], Json]
    timeout: int  # The hook's time-out, in the unit that the program's settings use.
    warns_before: bool = False  # It takes a warning before the call, and not only with the result.
    folder_variable: str = ""  # The environment variable in which it names the project's folder.
    next_step: str = ""  # What the user must still do after `--install`.
    unnamed_subagents: tuple[str, ...] = ()  # The tools that run a sub-agent whose events look like the main agent's.


def _why(verdict: Verdict) -> str:
    return wording.deny(verdict.message, has_controls=False) if verdict.kind == "stop" else verdict.message


def _deny(event: str, verdict: Verdict) -> Json:
    decision = {"hookEventName": event, "permissionDecision": "deny", "permissionDecisionReason": _why(verdict)}
    return {"hookSpecificOutput": decision}


def stop(verdict: Verdict) -> Json:
    """Gives the answer that ends the agent's run, or nothing if the verdict is not a stop."""
    if verdict.kind != "stop":
        return {}
    return {"continue": False, "stopReason": f"headway stopped a loop: {verdict.message}"}


def context(event: str, text: str) -> Json:
    """Gives the answer that adds a text to what the model reads, or nothing if the text is empty."""
    return {"hookSpecificOutput": {"hookEventName": event, "additionalContext": text}} if text else {}


BY_NAME = {
    "claude-code": Program(
        ".claude/settings.json",
        {
            "PreToolUse": "before",
            "PostToolUse": "after",
            "PostToolUseFailure": "failed",
            "PostToolBatch": "batch",
            "UserPromptSubmit": "afresh",
            "PreCompact": "afresh",  # After a compaction, the agent may need to read the same things again.
        },
        lambda event, verdict: _deny(event, verdict) | stop(verdict),  # A stop alone would still run the tool.
        timeout=10,
        warns_before=True,
        folder_variable="CLAUDE_PROJECT_DIR",
    ),
    "codex": Program(
        ".codex/hooks.json",
        {"PreToolUse": "before", "PostToolUse": "after"},
        _deny,  # Codex takes no stop here, and would ignore a denial that came with one.
        timeout=10,
        next_step="Codex runs a new hook once you have approved it in /hooks.",
    ),
    "gemini-cli": Program(
        ".gemini/settings.json",
        {"BeforeTool": "before", "AfterTool": "after", "BeforeAgent": "afresh"},
        lambda _, verdict: {"decision": "deny", "reason": _why(verdict)} | stop(verdict),
        timeout=10_000,
        folder_variable="GEMINI_PROJECT_DIR",
        unnamed_subagents=("invoke_agent", "delegate_to_agent", "codebase_investigator", "generalist"),
    ),
}
