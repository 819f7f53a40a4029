"""Declares the commands that explain turns, conversations and recorded runs."""

from collections.abc import Awaitable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from headway._cli.commands.executing import execute
from headway._cli.commands.options import Config, Conversation, Json, Labels, Models, TurnId

if TYPE_CHECKING:
    from headway._setup.project import Project


def usage(
    by: Annotated[str, Option(metavar="WHAT", help="agent, model, day or label:NAME.")] = "agent",
    since: Annotated[float | None, Option(metavar="DAYS", min=0, help="From the day that it was so long ago.")] = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Show requests, tokens and cost."""
    from headway._cli import spending

    execute(config, lambda project: spending.usage(project, by, since, as_json))


def list_(
    statuses: Annotated[
        list[str] | None, Option("--status", metavar="S", help="Only turns with this status; may be repeated.")
    ] = None,
    needs_person: Annotated[
        bool, Option("--needs-person", help="Only turns that are stopped, or await an approval or an answer.")
    ] = False,
    labels: Labels = None,
    agent: Annotated[str | None, Option(metavar="A", help="Only this agent's.")] = None,
    conversation: Conversation = None,
    limit: Annotated[int, Option(min=1, max=10_000, help="Turns to a page.")] = 50,
    page: Annotated[int, Option(min=1, help="Which page.")] = 1,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """List turns."""
    from headway._cli import inspection

    def command(project: "Project") -> Awaitable[int]:
        wanted = inspection.wanted_turns(statuses, needs_person, agent, conversation, labels)
        return inspection.list_turns(project, wanted, limit, page, as_json)

    execute(config, command)


def show(turn_id: TurnId, as_json: Json = False, config: Config = None) -> None:
    """Draw a turn's timeline, and say what repeated and what grew."""
    from headway._cli import inspection

    execute(config, lambda project: inspection.show(project, turn_id, as_json))


def report(turn_id: TurnId, as_json: Json = False, config: Config = None) -> None:
    """Write a report that is safe to paste into a bug tracker."""
    from headway._cli import inspection

    execute(config, lambda project: inspection.report(project, turn_id, as_json))


def diagnose(
    turn_id: TurnId,
    model: Annotated[
        str | None, Option(metavar="P/M", help="The stronger model; by default another of its chain.")
    ] = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Replay a stuck request three ways, with no tool run."""
    from headway._cli import inspection

    execute(config, lambda project: inspection.diagnose(project, turn_id, model, as_json))


def scan(
    files: Annotated[
        list[str],
        Argument(metavar="FILE...", help="JSON or JSON Lines, gzipped or not, or a folder; - is standard input."),
    ],
    polls: Annotated[list[str] | None, Option("--poll", metavar="TOOL", help="A tool that waits for a change.")] = None,
    agent: Annotated[str | None, Option(metavar="A", help="Use this agent's thresholds.")] = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Run the repeat detector over recorded transcripts."""
    from headway._cli import scan

    execute(config, lambda project: scan.scan(project, files, polls, agent, as_json))


def history(conversation: str, as_json: Json = False, config: Config = None) -> None:
    """Show a conversation's messages, oldest first."""
    from headway._cli import inspection

    execute(config, lambda project: inspection.history(project, conversation, as_json))


def conversations(
    owner: Annotated[str | None, Option(metavar="O", help="Only this owner's.")] = None,
    limit: Annotated[int, Option(min=1, max=500, help="Conversations to a page.")] = 50,
    page: Annotated[int, Option(min=1, help="Which page.")] = 1,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """List conversations, the most recently used first."""
    from headway._cli import conversations

    execute(config, lambda project: conversations.conversations(project, owner, limit, page, as_json))


def replay(
    sources: Annotated[list[str], Argument(metavar="CONVERSATION_OR_FILE...")],
    agent: Annotated[
        str | None, Option(metavar="A", help="A name, or module:name. By default, each turn's own agent.")
    ] = None,
    models: Models = None,
    save: Annotated[Path | None, Option(metavar="FILE", help="Save the recording, to replay it elsewhere.")] = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Ask recorded turns again with today's agent, with no tool run. It exits 1 if any turn's calls differ."""
    from headway._cli import replay

    execute(config, lambda project: replay.replay(project, sources, agent, models or (), save, as_json))
