"""The commands that list, fork and forget conversations."""

from headway._cli.output import Exit, note, note_next_page, say, say_json, say_table
from headway._client.client import Client
from headway._client.connect import open_connection
from headway._setup.project import Project
from headway._types.conversations import Conversation


async def conversations(project: Project, owner: str | None, limit: int, page: int, as_json: bool) -> int:
    async with open_connection(project, "cli", False) as connection:
        found = await Client(connection).conversations(owner=owner, limit=limit + 1, offset=(page - 1) * limit)
    if as_json:
        say_json([each.model_dump(mode="json") for each in found[:limit]])
    elif found:
        rows = (
            (each.id, each.owner, each.agent, each.updated_at, _status_of(each), each.title) for each in found[:limit]
        )
        say_table(("conversation", "owner", "agent", "updated", "status", "title"), rows)
    else:
        note("No conversations.")
    note_next_page(len(found), limit, page)
    return Exit.COMPLETED


def _status_of(conversation: Conversation) -> str | None:
    if conversation.open_turn:
        return conversation.open_turn.status
    return f"waits until {conversation.outstanding[0].until}" if conversation.outstanding else None


async def fork(project: Project, conversation: str, before: str | None, as_json: bool) -> int:
    async with open_connection(project, "cli", False) as connection:
        new_id = await Client(connection).fork(conversation, before=before)
    if as_json:
        say_json({"conversation_id": new_id})
    else:
        say(new_id)
    return Exit.COMPLETED


async def forget(project: Project, owner: str, as_json: bool) -> int:
    async with open_connection(project, "cli", False) as connection:
        note("Erasing. Temporal deletes in the background, so this may take a minute or two.", "dim")
        forgotten = await Client(connection).forget(owner)
    if as_json:
        say_json(forgotten.model_dump(mode="json"))
    else:
        say(f"Erased {forgotten.conversations} conversation(s) and {forgotten.workflows} workflow(s).")
    for line in forgotten.remaining:
        note(f"Not removed: {line}.", "yellow")
    return Exit.FAILED if forgotten.remaining else Exit.COMPLETED
