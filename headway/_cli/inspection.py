"""The commands that look at turns."""

from typing import Any

from headway._cli import timeline
from headway._cli.output import Exit, note, note_diff, note_next_page, say, say_json, say_table, waiting_text
from headway._cli.turns import labels_of
from headway._cli.wrong_folder import hint_at_the_folder
from headway._client import listing
from headway._client.client import Client
from headway._client.connect import open_connection
from headway._client.full_values import diff_of
from headway._client.inspection import inspect
from headway._inspect import diagnose as diagnosis
from headway._inspect import report as reports
from headway._setup.project import Project
from headway._types.errors import InvalidInput
from headway._types.text import preview
from headway._types.turn import Status, Turn, TurnFilter


def wanted_turns(
    statuses: list[str] | None,
    needs_person: bool,
    agent: str | None,
    conversation: str | None,
    labels: list[str] | None,
) -> TurnFilter:
    if len(labels_of(labels)) < len(set(labels or ())):
        raise InvalidInput("a turn has one value for each label, so give each --label key once")
    wanted = listing.turn_filter(statuses or (), agent, conversation, labels_of(labels))
    if not needs_person:
        return wanted
    waiting = frozenset(status for status in wanted.statuses or Status if status.needs_person)
    if not waiting:
        raise InvalidInput("no turn with that --status needs a person; leave out one of the two options")
    return wanted.but(statuses=waiting)


async def list_turns(project: Project, wanted: TurnFilter, limit: int, page: int, as_json: bool) -> int:
    async with open_connection(project, "cli", False) as connection:
        found = await listing.list_turns(connection, wanted, limit + 1, (page - 1) * limit)
    if as_json:
        say_json([turn.model_dump(mode="json") for turn in found[:limit]])
    elif found:
        rows = ((t.turn_id, t.status, t.agent, t.conversation_id, _why(t)) for t in found[:limit])
        say_table(("turn", "status", "agent", "conversation", "why"), rows)
    else:
        note("No turns.")
        if wanted == TurnFilter() and page == 1:  # A filter or a later page can be empty in the right folder too.
            hint_at_the_folder(project)
    note_next_page(len(found), limit, page)
    return Exit.COMPLETED


async def history(project: Project, conversation: str, as_json: bool) -> int:
    found: list[dict[str, Any]] = []
    async with open_connection(project, "cli", False) as connection:
        while page := await Client(connection).messages(conversation, limit=500, offset=len(found)):
            found += page
    if as_json:
        say_json(found)
        return Exit.COMPLETED
    for message in found:
        content = message["content"] or ""
        parts = [content] if isinstance(content, str) else [part.get("text", f"[{part['type']}]") for part in content]
        parts += [f"{c['function']['name']}({c['function']['arguments']})" for c in message.get("tool_calls", ())]
        if "outcome_of" in message:
            parts.insert(0, f"(the outcome of the earlier call {message['outcome_of']})")
        say(f"{message['role']}: {' '.join(filter(None, parts))}")
    return Exit.COMPLETED


def _why(turn: Turn) -> str | None:
    if turn.stop:
        return f"{turn.stop.code}: {preview(turn.stop.reason, 70)}"
    if turn.waiting:
        return waiting_text(turn.waiting, 70)
    return None


async def show(project: Project, turn_id: str, as_json: bool) -> int:
    async with open_connection(project, "cli", False) as connection:
        account = (await inspect(connection, turn_id)).account
        if as_json:
            say_json(account.as_json())
        else:
            timeline.draw(account)
            for call in account.pending:
                note_diff(call, await diff_of(connection, account, call))
    return Exit.COMPLETED


async def report(project: Project, turn_id: str, as_json: bool) -> int:
    async with open_connection(project, "cli", False) as connection:
        seen = await inspect(connection, turn_id)
        origin = dict(seen.stored.spec.origin) if seen.stored else {}
        server = "the embedded server" if connection.server else "a Temporal server"
        origin["platform"] = ", ".join(filter(None, [origin.get("platform"), server]))
    facts = reports.report(seen.account, seen.bodies, origin, project.config.secrets())
    if as_json:
        say_json(facts)
    else:
        say(reports.markdown(facts))
    return Exit.COMPLETED


async def diagnose(project: Project, turn_id: str, model: str | None, as_json: bool) -> int:
    async with open_connection(project, "cli", False) as connection:
        if (stored := (await inspect(connection, turn_id)).stored) is None:
            raise InvalidInput(f"{turn_id} has sent no request, so there is nothing to replay")
        found = await diagnosis.diagnose(connection.workers.runtime, stored, model)
    if as_json:
        say_json(found.model_dump(mode="json", exclude={"kind"}))
        return Exit.COMPLETED
    verdicts = {True: "stuck", False: "got past it", None: "failed"}
    say_table(
        ("context", "model", "outcome", "reply"), ((t.context, t.model, verdicts[t.stuck], t.saw) for t in found.trials)
    )
    say(f"\nThis points to {found.points_to}.\nWhat it cannot prove: {found.cannot_prove}")
    return Exit.COMPLETED
