"""Declares the commands that send messages and wait for their turns."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from headway._cli.commands.executing import execute
from headway._cli.commands.options import (
    AgentName,
    BudgetName,
    Config,
    Context,
    Conversation,
    Files,
    IfBusy,
    Json,
    Labels,
    Message,
    MessageId,
    Models,
    Owner,
    TighterLimits,
    TurnId,
    Yes,
)


def run(
    message: Message,
    agent: AgentName = "default",
    models: Models = None,
    conversation: Conversation = None,
    message_id: MessageId = None,
    owner: Owner = None,
    context: Context = None,
    files: Files = None,
    labels: Labels = None,
    budget: BudgetName = None,
    limits: TighterLimits = None,
    if_busy: IfBusy = "queue",
    yes: Yes = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Start a turn, and wait until it ends or needs a person."""
    from headway._cli import turns

    sent = turns.GivenMessage(
        text=message,
        agent=agent,
        models=models or (),
        conversation=conversation,
        message_id=message_id,
        context=context,
        files=files or (),
        labels=labels,
        budget=budget,
        limits=limits,
        if_busy=if_busy,
        owner=owner,
    )
    execute(config, lambda project: turns.run(project, sent, yes, as_json))


def start(
    message: Message,
    agent: AgentName = "default",
    models: Models = None,
    conversation: Conversation = None,
    message_id: MessageId = None,
    owner: Owner = None,
    context: Context = None,
    files: Files = None,
    labels: Labels = None,
    budget: BudgetName = None,
    limits: TighterLimits = None,
    if_busy: IfBusy = "queue",
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Start a turn without waiting."""
    from headway._cli import turns

    sent = turns.GivenMessage(
        text=message,
        agent=agent,
        models=models or (),
        conversation=conversation,
        message_id=message_id,
        context=context,
        files=files or (),
        labels=labels,
        budget=budget,
        limits=limits,
        if_busy=if_busy,
        owner=owner,
    )
    execute(config, lambda project: turns.start(project, sent, as_json))


def wait(turn_id: TurnId, yes: Yes = False, as_json: Json = False, config: Config = None) -> None:
    """Wait until a turn ends or needs a person."""
    from headway._cli import turns

    execute(config, lambda project: turns.follow(project, turn_id, None, as_json, yes))


def batch(
    file: Annotated[Path, Argument(help='JSON Lines of {"id", "message"}, and optionally context, labels and files.')],
    agent: AgentName = "default",
    budget: BudgetName = None,
    concurrency: Annotated[int, Option(min=1, max=1000, metavar="N", help="Turns at once.")] = 20,
    retry: Annotated[bool, Option("--retry", help="Run the lines that failed or were cancelled afresh.")] = False,
    _: Annotated[bool, Option("--json", hidden=True)] = False,
    config: Config = None,
) -> None:
    """Run a file of messages, and print each turn as JSON. Running it again does no finished work twice."""
    from headway._cli import batch

    execute(config, lambda project: batch.batch(project, file, agent, budget, concurrency, retry))


def chat(
    agent: AgentName = "default",
    models: Models = None,
    conversation: Conversation = None,
    yes: Yes = False,
    config: Config = None,
) -> None:
    """Hold a conversation in the terminal."""
    from headway._cli import chat

    execute(config, lambda project: chat.chat(project, agent, models, conversation, yes))
