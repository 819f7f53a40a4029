"""Declares the commands that act on a turn which has already started."""

from collections.abc import Awaitable
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from headway._cli.commands.executing import execute
from headway._cli.commands.options import (
    By,
    CallId,
    Code,
    Config,
    DryRun,
    Every,
    Json,
    Labels,
    Limits,
    Message,
    MessageId,
    OnlyAgent,
    Reason,
    TurnId,
    TurnOrAll,
    Yes,
)

if TYPE_CHECKING:
    from headway._setup.project import Project


def resume(
    turn_id: TurnOrAll = None,
    guidance: Annotated[str | None, Argument()] = None,
    model: Annotated[str | None, Option(metavar="P/M", help="Go on with this model first.")] = None,
    limits: Limits = None,
    refresh: Annotated[bool, Option("--refresh", help="Take the agent as it is defined now.")] = False,
    every: Every = False,
    code: Code = None,
    agent: OnlyAgent = None,
    labels: Labels = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Let a blocked or escalated turn go on."""
    _check_one_or_all(turn_id, every, code, agent, labels, dry_run)
    from headway._cli import sweep, turns

    def command(project: "Project") -> Awaitable[int]:
        signal = turns.resuming(guidance, model, limits, refresh, as_listed=turn_id is None)
        if turn_id is None:
            wanted = sweep.Filter(code, agent, labels, skips_unknown_outcomes=not code)
            return sweep.sweep(project, "resumed", signal, wanted, dry_run, as_json)
        return turns.follow(project, turn_id, signal, as_json, yes)

    execute(config, command)


def approve(
    turn_id: TurnId,
    call_id: CallId = None,
    arguments: Annotated[str | None, Option(metavar="JSON", help="In place of all the model's.")] = None,
    by: By = None,
    reason: Reason = None,
    yes: Yes = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Let a pending call run."""
    from headway._cli import turns

    execute(
        config,
        lambda project: turns.follow(project, turn_id, turns.approving(call_id, arguments, by, reason), as_json, yes),
    )


def deny(
    turn_id: TurnId,
    call_id: CallId = None,
    reason: Reason = None,
    by: By = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Refuse a pending call."""
    from headway._cli import turns

    execute(
        config, lambda project: turns.follow(project, turn_id, lambda turn: turn.deny(call_id, reason, by=by), as_json)
    )


def steer(
    turn_id: TurnId,
    message: str,
    message_id: MessageId = None,
    yes: Yes = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Add a message to a turn that is at work. If the turn has ended, it starts a new one."""
    from headway._cli import turns

    execute(
        config,
        lambda project: turns.follow(
            project, turn_id, lambda turn: turn.steer(message, message_id=message_id), as_json, yes
        ),
    )


def answer(turn_id: TurnId, text: str, yes: Yes = False, as_json: Json = False, config: Config = None) -> None:
    """Answer the question that a turn has asked."""
    from headway._cli import turns

    execute(config, lambda project: turns.answer(project, turn_id, text, as_json, yes))


def complete(
    token: Annotated[str, Argument(help="The token that the tool handed out.")],
    result: Message,
    failed: Annotated[bool, Option("--failed", help="The result is an error's text.")] = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Give a deferred call its result. It exits 1 if the call no longer takes one."""
    from headway._cli import turns

    execute(config, lambda project: turns.complete(project, token, result, failed, as_json))


def escalate(
    turn_id: TurnId, reason: Annotated[str | None, Argument()] = None, as_json: Json = False, config: Config = None
) -> None:
    """Hand a turn to its manager, and then to a person."""
    from headway._cli import turns

    execute(config, lambda project: turns.follow(project, turn_id, lambda turn: turn.escalate(reason), as_json))


def cancel(
    turn_id: TurnOrAll = None,
    reason: Reason = None,
    every: Every = False,
    code: Code = None,
    agent: OnlyAgent = None,
    labels: Labels = None,
    dry_run: DryRun = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Stop a turn for good."""
    _check_one_or_all(turn_id, every, code, agent, labels, dry_run)
    from headway._cli import sweep, turns

    def command(project: "Project") -> Awaitable[int]:
        signal = turns.cancelling(reason, as_listed=turn_id is None)
        if turn_id is None:
            return sweep.sweep(project, "cancelled", signal, sweep.Filter(code, agent, labels), dry_run, as_json)
        return turns.follow(project, turn_id, signal, as_json)

    execute(config, command)


def _check_one_or_all(turn_id: str | None, every: bool, *filters: object) -> None:
    if (turn_id is not None) == every or (any(filters) and not every):
        raise typer.BadParameter("name one TURN, or pass --all; only that takes --code, --agent, --label and --dry-run")
