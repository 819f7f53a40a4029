"""The bytes of pictures and PDFs, stored once for each digest. A conversation can read only its own files."""

from collections.abc import Collection, Mapping

from sqlalchemy import Connection, exists, select

from headway._store import database
from headway._store.database import lock, upsert
from headway._store.schema import file_uses, files

_uses = file_uses.c


def add(connection: Connection, conversation_id: str, contents: Mapping[str, bytes]) -> None:
    lock(connection, conversation_id)  # So that the conversation is not deleted meanwhile.
    lock(connection, "files")
    now = database.now(connection)
    stored = set(connection.scalars(select(files.c.digest).where(files.c.digest.in_(contents))))
    for digest, data in contents.items():
        if digest not in stored:
            connection.execute(files.insert(), {"digest": digest, "data": data})
        upsert(connection, file_uses, {"conversation_id": conversation_id, "digest": digest, "at": now})


def share(connection: Connection, source: str, target: str, digests: Collection[str]) -> None:
    """Lets the conversation `target` use these files of `source`'s."""
    if digests:
        lock(connection, "files")
        now = database.now(connection)
        own = connection.scalars(select(_uses.digest).where(_uses.conversation_id == source)).all()
        for digest in set(own).intersection(digests):
            upsert(connection, file_uses, {"conversation_id": target, "digest": digest, "at": now})


def read(connection: Connection, conversation_id: str, digests: Collection[str]) -> dict[str, bytes]:
    own = select(_uses.digest).where(_uses.conversation_id == conversation_id, _uses.digest.in_(digests))
    return {row.digest: row.data for row in connection.execute(select(files).where(files.c.digest.in_(own)))}


def delete(connection: Connection, conversation_id: str) -> None:
    """Removes a conversation's uses of files, and the files that no other conversation uses."""
    lock(connection, "files")
    own = file_uses.delete().where(_uses.conversation_id == conversation_id).returning(_uses.digest)
    digests = connection.scalars(own).all()
    connection.execute(
        files.delete().where(files.c.digest.in_(digests), ~exists().where(_uses.digest == files.c.digest))
    )
