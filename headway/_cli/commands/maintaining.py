"""Declares the commands that look after the store: its conversations, budgets, breakers and patterns."""

from typing import Annotated

from typer import Argument, Option

from headway._cli.commands.executing import execute
from headway._cli.commands.options import AgentName, Config, Json, Limits, Models


def budget(name: str, limits: Limits = None, as_json: Json = False, config: Config = None) -> None:
    """Show a budget that turns share, or set its max_cost_usd or max_total_tokens."""
    from headway._cli import spending

    execute(config, lambda project: spending.budget(project, name, limits, as_json))


def fork(
    conversation: str,
    before: Annotated[str | None, Option(metavar="TURN", help="Leave out this turn and the later ones.")] = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Copy a conversation's ended turns into a new one, and print its id."""
    from headway._cli import conversations

    execute(config, lambda project: conversations.fork(project, conversation, before, as_json))


def forget(owner: str, as_json: Json = False, config: Config = None) -> None:
    """Erase an owner's conversations from the store and from Temporal. It exits 1 if anything remains."""
    from headway._cli import conversations

    execute(config, lambda project: conversations.forget(project, owner, as_json))


def providers(
    reset: Annotated[bool, Option("--reset", help="Close every breaker.")] = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Show each model's circuit breaker."""
    from headway._cli import store

    execute(config, lambda project: store.providers(project, reset, as_json))


def patterns(
    forget: Annotated[bool, Option("--forget", help="Forget them, and the log that taught them.")] = False,
    agent: Annotated[str | None, Option(metavar="A", help="Only this agent's.")] = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Show the anti-patterns that have been learned."""
    from headway._cli import store

    execute(config, lambda project: store.patterns(project, forget, agent, as_json))


def compact(
    conversation: str,
    clear: Annotated[bool, Option("--clear", help="Empty the context, in place of summarising it.")] = False,
    agent: AgentName = "default",
    models: Models = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Compact or clear a conversation's context."""
    from headway._cli import turns

    execute(config, lambda project: turns.compact(project, conversation, clear, agent, models, as_json))


def delete(
    conversations: Annotated[list[str] | None, Argument(metavar="[CONVERSATION]...")] = None,
    older_than: Annotated[
        float | None, Option(metavar="DAYS", min=0, help="All that have been idle this long.")
    ] = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Delete conversations from the store."""
    from headway._cli import store

    execute(config, lambda project: store.delete(project, conversations, older_than, as_json))
