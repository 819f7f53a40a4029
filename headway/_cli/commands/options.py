"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

Config = Annotated[Path | None, Option(metavar="FILE", help="In place of ./headway.toml.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Approve every tool call.")]
TurnId = Annotated[str, Argument(metavar="TURN")]
CallId = Annotated[str | None, Argument(metavar="[CALL]", help="May be left out when one is pending.")]
Message = Annotated[str, Argument(help="With -, it is read from standard input.")]
AgentName = Annotated[str, Option("--agent", metavar="A", help="Which agent.")]
Models = Annotated[list[str] | None, Option("--model", metavar="P/M", help="In place of its chain; may be repeated.")]
Conversation = Annotated[str | None, Option(metavar="C", help="The conversation's id.")]
MessageId = Annotated[str | None, Option(metavar="M", help="Makes it safe to send again.")]
Owner = Annotated[str | None, Option(metavar="O", help="The user whose conversation it is.")]
Context = Annotated[str | None, Option(metavar="JSON", help="For the tools; the model never sees it.")]
By = Annotated[str | None, Option(metavar="WHO", help="Who decided, for the record.")]
Files = Annotated[list[Path] | None, Option("--file", metavar="PATH", help="A picture or a PDF; may be repeated.")]
Labels = Annotated[list[str] | None, Option("--label", metavar="K=V", help="A label; may be repeated.")]
BudgetName = Annotated[str | None, Option("--budget", metavar="NAME", help="A budget that turns share.")]
Limits = Annotated[list[str] | None, Option("--limit", metavar="NAME=N", help="A new total, or none.")]
TighterLimits = Annotated[list[str] | None, Option("--limit", metavar="NAME=N", help="Tighten a limit of the agent's.")]
IfBusy = Annotated[
    Literal["queue", "steer", "interrupt", "reject"], Option(help="If the conversation has an open turn.")
]
TurnOrAll = Annotated[str | None, Argument(metavar="TURN")]
Every = Annotated[bool, Option("--all", help="Every stopped turn that matches --code, --agent and --label.")]
Code = Annotated[str | None, Option(metavar="C", help="With --all, only this stop code.")]
OnlyAgent = Annotated[str | None, Option("--agent", metavar="A", help="With --all, only this agent's.")]
DryRun = Annotated[bool, Option("--dry-run", help="With --all, only list them.")]
AgentsInPython = Annotated[
    list[str] | None, Argument(metavar="[MODULE:AGENT]...", help="Agents defined in Python, beside those in the file.")
]
Reason = Annotated[str | None, Option(help="Why.")]
