"""Every command's name, options and help. What each one does is imported only when it runs."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NoReturn

import typer
from typer import Argument, Option

import headway
from headway._hooks import PROGRAMS

if TYPE_CHECKING:
    from headway._setup.project import Project

app = typer.Typer(
    help="LLM agents on Temporal that survive crashes and outages, and stop when they get nowhere.",
    epilog="Exit status: 0 completed, 1 failed, 2 bad usage or configuration, 3 waits for a person, 4 cancelled.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)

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


def _execute(config: Path | None, command: "Callable[[Project], int | Awaitable[int]]", **more: Any) -> NoReturn:
    from headway._cli.runner import execute

    raise typer.Exit(execute(config, command, **more))


def _one_or_all(turn_id: str | None, every: bool, *filters: object) -> None:
    if (turn_id is not None) == every or (any(filters) and not every):
        raise typer.BadParameter("name one TURN, or pass --all; only that takes --code, --agent, --label and --dry-run")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"headway {headway.__version__}")
        raise typer.Exit


@app.callback()
def _top(_: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False) -> None:
    pass


@app.command()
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

    sent = turns.Message(
        message,
        agent,
        models or (),
        conversation,
        message_id,
        context,
        files or (),
        labels,
        budget,
        limits,
        if_busy,
        owner,
    )
    _execute(config, lambda project: turns.run(project, sent, yes, as_json))


@app.command()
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

    sent = turns.Message(
        message,
        agent,
        models or (),
        conversation,
        message_id,
        context,
        files or (),
        labels,
        budget,
        limits,
        if_busy,
        owner,
    )
    _execute(config, lambda project: turns.start(project, sent, as_json))


@app.command()
def wait(turn_id: TurnId, yes: Yes = False, as_json: Json = False, config: Config = None) -> None:
    """Wait until a turn ends or needs a person."""
    from headway._cli import turns

    _execute(config, lambda project: turns.follow(project, turn_id, None, as_json, yes))


@app.command()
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
    _one_or_all(turn_id, every, code, agent, labels, dry_run)
    from headway._cli import sweep, turns

    def command(project: "Project") -> Awaitable[int]:
        signal = turns.resuming(guidance, model, limits, refresh, as_listed=turn_id is None)
        if turn_id is None:
            return sweep.sweep(project, "resumed", signal, sweep.Filter(code, agent, labels), dry_run, as_json)
        return turns.follow(project, turn_id, signal, as_json, yes)

    _execute(config, command)


@app.command()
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

    _execute(
        config,
        lambda project: turns.follow(project, turn_id, turns.approving(call_id, arguments, by, reason), as_json, yes),
    )


@app.command()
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

    _execute(
        config, lambda project: turns.follow(project, turn_id, lambda turn: turn.deny(call_id, reason, by=by), as_json)
    )


@app.command()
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

    _execute(
        config,
        lambda project: turns.follow(
            project, turn_id, lambda turn: turn.steer(message, message_id=message_id), as_json, yes
        ),
    )


@app.command()
def answer(turn_id: TurnId, text: str, yes: Yes = False, as_json: Json = False, config: Config = None) -> None:
    """Answer the question that a turn has asked."""
    from headway._cli import turns

    _execute(config, lambda project: turns.answer(project, turn_id, text, as_json, yes))


@app.command()
def complete(
    token: Annotated[str, Argument(help="The token that the tool handed out.")],
    result: Message,
    failed: Annotated[bool, Option("--failed", help="The result is an error's text.")] = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Give a deferred call its result. It exits 1 if the call no longer takes one."""
    from headway._cli import turns

    _execute(config, lambda project: turns.complete(project, token, result, failed, as_json))


@app.command()
def escalate(
    turn_id: TurnId, reason: Annotated[str | None, Argument()] = None, as_json: Json = False, config: Config = None
) -> None:
    """Hand a turn to its manager, and then to a person."""
    from headway._cli import turns

    _execute(config, lambda project: turns.follow(project, turn_id, lambda turn: turn.escalate(reason), as_json))


@app.command()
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
    _one_or_all(turn_id, every, code, agent, labels, dry_run)
    from headway._cli import sweep, turns

    def command(project: "Project") -> Awaitable[int]:
        signal = turns.cancelling(reason, as_listed=turn_id is None)
        if turn_id is None:
            return sweep.sweep(project, "cancelled", signal, sweep.Filter(code, agent, labels), dry_run, as_json)
        return turns.follow(project, turn_id, signal, as_json)

    _execute(config, command)


@app.command()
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

    _execute(config, lambda project: batch.batch(project, file, agent, budget, concurrency, retry))


@app.command("budget")
def budget_(name: str, limits: Limits = None, as_json: Json = False, config: Config = None) -> None:
    """Show a budget that turns share, or set its max_cost_usd or max_total_tokens."""
    from headway._cli import spending

    _execute(config, lambda project: spending.budget(project, name, limits, as_json))


@app.command()
def usage(
    by: Annotated[str, Option(metavar="WHAT", help="agent, model, day or label:NAME.")] = "agent",
    since: Annotated[float | None, Option(metavar="DAYS", min=0, help="From the day that it was so long ago.")] = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Show requests, tokens and cost."""
    from headway._cli import spending

    _execute(config, lambda project: spending.usage(project, by, since, as_json))


@app.command()
def chat(
    agent: AgentName = "default",
    models: Models = None,
    conversation: Conversation = None,
    yes: Yes = False,
    config: Config = None,
) -> None:
    """Hold a conversation in the terminal."""
    from headway._cli import chat

    _execute(config, lambda project: chat.chat(project, agent, models, conversation, yes))


@app.command("list")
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

    _execute(config, command)


@app.command()
def show(turn_id: TurnId, as_json: Json = False, config: Config = None) -> None:
    """Draw a turn's timeline, and say what repeated and what grew."""
    from headway._cli import inspection

    _execute(config, lambda project: inspection.show(project, turn_id, as_json))


@app.command()
def report(turn_id: TurnId, as_json: Json = False, config: Config = None) -> None:
    """Write a report that is safe to paste into a bug tracker."""
    from headway._cli import inspection

    _execute(config, lambda project: inspection.report(project, turn_id, as_json))


@app.command()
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

    _execute(config, lambda project: inspection.diagnose(project, turn_id, model, as_json))


@app.command()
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

    _execute(config, lambda project: scan.scan(project, files, polls, agent, as_json))


@app.command()
def hook(
    program: Annotated[str, Argument(help=", ".join(PROGRAMS))],
    shadow: Annotated[bool, Option("--shadow", help="Only record what it would have done.")] = False,
    install: Annotated[bool, Option("--install", help="Add it to the settings of the project in this folder.")] = False,
) -> None:
    """Guard a coding agent against loops. It reads one hook event, and prints the answer."""
    from headway._cli import hooks

    raise typer.Exit(hooks.hook(program, shadow, install))


@app.command()
def history(conversation: str, as_json: Json = False, config: Config = None) -> None:
    """Show a conversation's messages, oldest first."""
    from headway._cli import inspection

    _execute(config, lambda project: inspection.history(project, conversation, as_json))


@app.command()
def conversations(
    owner: Annotated[str | None, Option(metavar="O", help="Only this owner's.")] = None,
    limit: Annotated[int, Option(min=1, max=500, help="Conversations to a page.")] = 50,
    page: Annotated[int, Option(min=1, help="Which page.")] = 1,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """List conversations, the most recently used first."""
    from headway._cli import conversations

    _execute(config, lambda project: conversations.conversations(project, owner, limit, page, as_json))


@app.command()
def fork(
    conversation: str,
    before: Annotated[str | None, Option(metavar="TURN", help="Leave out this turn and the later ones.")] = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Copy a conversation's ended turns into a new one, and print its id."""
    from headway._cli import conversations

    _execute(config, lambda project: conversations.fork(project, conversation, before, as_json))


@app.command()
def forget(owner: str, as_json: Json = False, config: Config = None) -> None:
    """Erase an owner's conversations from the store and from Temporal. It exits 1 if anything remains."""
    from headway._cli import conversations

    _execute(config, lambda project: conversations.forget(project, owner, as_json))


@app.command()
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

    _execute(config, lambda project: replay.replay(project, sources, agent, models or (), save, as_json))


@app.command()
def providers(
    reset: Annotated[bool, Option("--reset", help="Close every breaker.")] = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Show each model's circuit breaker."""
    from headway._cli import store

    _execute(config, lambda project: store.providers(project, reset, as_json))


@app.command()
def patterns(
    forget: Annotated[bool, Option("--forget", help="Forget them, and the log that taught them.")] = False,
    agent: Annotated[str | None, Option(metavar="A", help="Only this agent's.")] = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Show the anti-patterns that have been learned."""
    from headway._cli import store

    _execute(config, lambda project: store.patterns(project, forget, agent, as_json))


@app.command()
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

    _execute(config, lambda project: turns.compact(project, conversation, clear, agent, models, as_json))


@app.command()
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

    _execute(config, lambda project: store.delete(project, conversations, older_than, as_json))


@app.command()
def worker(
    agents: AgentsInPython = None,
    concurrency: Annotated[int | None, Option(min=1, help="Model and tool calls at once.  [default: 200]")] = None,
    grace_seconds: Annotated[float | None, Option(min=0, help="How long to drain on SIGTERM.  [default: 30]")] = None,
    config: Config = None,
) -> None:
    """Run a worker."""
    from headway._cli import worker

    _execute(
        config,
        lambda project: worker.serve(project, dev=False),
        serving=True,
        agents=agents or (),
        concurrency=concurrency,
        grace_seconds=grace_seconds,
    )


@app.command()
def dev(agents: AgentsInPython = None, config: Config = None) -> None:
    """Run the embedded server with its UI, and a worker."""
    from headway._cli import worker

    _execute(config, lambda project: worker.serve(project, dev=True), serving=True, agents=agents or ())


@app.command()
def serve(
    agents: AgentsInPython = None,
    host: Annotated[str, Option(metavar="H", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="With 0, any free one.")] = 8000,
    demo: Annotated[bool, Option("--demo", help="Serve scripted agents, which need no key.")] = False,
    config: Config = None,
) -> None:
    """Serve the agents over HTTP, with a page where people chat and unblock them."""
    if demo and (agents or config):
        raise typer.BadParameter("--demo serves its own agents, so it takes no agent and no --config")

    def command(project: "Project") -> Awaitable[int]:
        from headway._cli import serve, serve_demo  # Here, so that a missing extra is reported as other errors are.

        return serve_demo.serve(host, port) if demo else serve.serve(project, host, port)

    _execute(config, command, serving=not demo, agents=agents or ())


@app.command()
def demo(
    ui: Annotated[bool, Option("--ui", help="Leave the Temporal UI up afterwards.")] = False, config: Config = None
) -> None:
    """Take a tour that needs no key."""
    from headway._cli import demo

    _execute(config, lambda project: demo.demo(project, ui))
