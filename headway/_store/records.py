"""The append-only log. Every record has a key, and a key is written once."""

import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from pydantic import TypeAdapter
from sqlalchemy import Connection, Executable, bindparam, func, literal_column, select, text

from headway._store import database, keys
from headway._store.schema import records, turns
from headway._types.records import TRANSCRIPT_KINDS, Body, Fragment, Record, Reply, Start, Summary
from headway._types.stored import StoredTurn
from headway.policies import wording

Scope = Literal["turn_id", "conversation_id"]

_BODY: TypeAdapter[Body] = TypeAdapter(Body)
_c = records.c
_ALL = select(_c.id, _c.turn_id, _c.body)

# Built once, since these run on every step.
_INSERT = records.insert()
_IS_SHOWN = _c.kind.in_([literal_column(f"'{kind}'") for kind in TRANSCRIPT_KINDS])
_TRANSCRIPT = _ALL.where(_c.conversation_id == bindparam("conversation"), _IS_SHOWN, _c.id > bindparam("after"))
_LATEST_SUMMARY = (
    _ALL.where(_c.conversation_id == bindparam("conversation"), _c.kind == "summary", _c.id < bindparam("before"))
    .order_by(_c.id.desc())
    .limit(1)
)
_NEWER = _TRANSCRIPT.with_only_columns(_c.id).limit(1)
_ID_OF_KEY = select(_c.id).where(_c.turn_id == bindparam("turn"), _c.key == bindparam("since")).correlate(None)
_SAID_SINCE = select(_c.id).where(
    _c.turn_id == bindparam("turn"), _c.id > _ID_OF_KEY.scalar_subquery(), (_c.kind == "message") | (_c.kind == "reply")
)
_WITH_ROOT = select(_c.id, _c.turn_id, turns.c.root_conversation_id).join(turns, turns.c.id == _c.turn_id)
_LAST = _WITH_ROOT.order_by(_c.id.desc()).limit(1)
_SINCE = _WITH_ROOT.where(_c.id > bindparam("after")).order_by(_c.id).limit(10_000)
_REMOVE = records.delete().where(_c.turn_id == bindparam("turn"), _c.key == bindparam("removed"))
_REMOVE_IDS = records.delete().where(_c.id.in_(bindparam("ids", expanding=True)))
_REWRITE = records.update().where(_c.id == bindparam("record"))
_WITH_KEYS = select(_c.turn_id, _c.key).where(_c.key.in_(bindparam("keys", expanding=True)))
_REMOVE_CODE_STARTS = records.delete().where(
    _c.conversation_id == "", _c.kind == "code", _c.turn_id == bindparam("turn")
)
_FRAGMENTS = ("text", "reasoning")
_LAST_STREAMED = (
    select(_c.kind, _c.key)
    .where(
        _c.turn_id == bindparam("turn"),
        _c.kind.in_([literal_column(f"'{kind}'") for kind in (*_FRAGMENTS, "retracted")]) | _c.key.startswith("reply/"),
    )
    .order_by(_c.id.desc())
    .limit(1)
)
_MAX_OPEN_STARTS = 500  # A turn's open starts are all in its last step, which has at most 128 calls.
_BARE_RESUME = f'"text":"{wording.RESUMED}","source":"person"'
_COPIED_AT_ONCE = 200
_LAST_ID = 2**63 - 1


@cache
def _by_keys(count: int, with_bodies: bool) -> Executable:
    """Selects records by `count` keys.

    Each count has its own statement, since SQLAlchemy would rewrite an expanding parameter on every call.
    """
    wanted = _c.key.in_([bindparam(f"key{n}") for n in range(count)])
    columns = [_c.key, _c.body] if with_bodies else [_c.key]
    return select(*columns).where(_c.turn_id == bindparam("turn"), wanted)


@dataclass(frozen=True)
class Log:
    """One turn's part of the log."""

    conversation_id: str
    turn_id: str

    def get(self, connection: Connection, *wanted: str) -> dict[str, Body]:
        rows = connection.execute(_by_keys(len(wanted), True), self._naming(wanted))
        return {key: _BODY.validate_json(body) for key, body in rows}

    def has(self, connection: Connection, *wanted: str) -> set[str]:
        return set(connection.scalars(_by_keys(len(wanted), False), self._naming(wanted)))

    def _naming(self, wanted: tuple[str, ...]) -> dict[str, str]:
        return {"turn": self.turn_id, **{f"key{n}": key for n, key in enumerate(wanted)}}

    def append(self, connection: Connection, bodies: Mapping[str, Body]) -> bool:
        """Writes all the records or, if any key is taken, none. Call it under the conversation's lock."""
        if self.has(connection, *bodies):
            return False
        self.insert(connection, bodies)
        return True

    def insert(self, connection: Connection, bodies: Mapping[str, Body]) -> None:
        """Writes records whose keys are known to be free."""
        insert_all(connection, [(self, bodies)])

    def remove(self, connection: Connection, key: str) -> None:
        connection.execute(_REMOVE, {"turn": self.turn_id, "removed": key})

    def last_reply(self, connection: Connection) -> Reply | None:
        query = _ALL.where(_c.turn_id == self.turn_id, _c.kind == "reply").order_by(_c.id.desc()).limit(1)
        return next((found.body for found in _read(connection, query) if isinstance(found.body, Reply)), None)

    def unsettled_request(self, connection: Connection) -> str | None:
        """The id of the request whose fragments have been neither made a reply nor retracted, if there is one."""
        last = connection.execute(_LAST_STREAMED, {"turn": self.turn_id}).first()
        return keys.request_in(last.key) if last and last.kind in _FRAGMENTS else None

    def fragments_of(self, connection: Connection, request: str) -> list[Fragment]:
        found = self.fragment_records(connection, request)
        return [record.body for record in found if isinstance(record.body, Fragment)]

    def fragment_records(self, connection: Connection, request: str) -> list[Record]:
        own = _c.key.startswith(keys.fragments_of(request), autoescape=True)
        return _read(connection, _ALL.where(_c.turn_id == self.turn_id, own).order_by(_c.id))

    def has_gone_past(self, connection: Connection, key: str) -> bool:
        """Has the turn taken a message, or been given a reply, since the record with this key?"""
        return connection.scalar(_SAID_SINCE, {"turn": self.turn_id, "since": key}) is not None

    def has_moved_on(self, connection: Connection, after: int) -> bool:
        """Has anything joined the transcript since the record with the id `after`?"""
        return connection.scalar(_NEWER, {"conversation": self.conversation_id, "after": after}) is not None


def insert_all(connection: Connection, new: Iterable[tuple[Log, Mapping[str, Body]]]) -> None:
    """Writes records whose keys are known to be free, to any number of turns."""
    rows = [
        {
            "conversation_id": log.conversation_id,
            "turn_id": log.turn_id,
            "key": key,
            "kind": body.kind,
            "body": database.to_json(connection, body),
        }
        for log, bodies in new
        for key, body in bodies.items()
    ]
    if rows:
        connection.execute(_INSERT, rows)


def transcript(connection: Connection, conversation_id: str, after: int = 0, before: int = _LAST_ID) -> list[Record]:
    """The transcript's records between two ids. With no `after`, those that the latest summary leaves in view."""
    pinned: list[Record] = []
    if not after:
        for latest in _read(connection, _LATEST_SUMMARY, conversation=conversation_id, before=before):
            assert isinstance(latest.body, Summary)
            after = latest.body.upto
            pinned = _read(connection, _ALL.where(_c.id.in_(latest.body.pinned), _c.id <= after))
    found = pinned + _read(connection, _TRANSCRIPT, conversation=conversation_id, after=after)
    return sorted((record for record in found if record.id < before), key=lambda record: record.id)


def of_turn(
    connection: Connection, turn_id: str, kinds: Collection[str], after: int = 0, limit: int | None = None
) -> list[Record]:
    query = _ALL.where(_c.turn_id == turn_id, _c.id > after, _c.kind.in_(kinds))
    return _read(connection, query.order_by(_c.id).limit(limit))


def of_tree(connection: Connection, turn_id: str, kinds: Collection[str], after: int, limit: int) -> list[Record]:
    """The records of a turn and its descendants.

    One statement reads them, so that a sub-agent that begins meanwhile is not missed.
    """
    tree = select(turns.c.id, turns.c.root_conversation_id).where(turns.c.id == turn_id).cte(recursive=True)
    below = (turns.c.root_conversation_id == tree.c.root_conversation_id) & (turns.c.parent_id == tree.c.id)
    tree = tree.union_all(select(turns.c.id, turns.c.root_conversation_id).join(tree, below))
    query = _ALL.where(_c.turn_id.in_(select(tree.c.id)), _c.id > after, _c.kind.in_(kinds))
    return _read(connection, query.order_by(_c.id).limit(limit))


def said_in(connection: Connection, conversation_id: str, limit: int, offset: int) -> list[Record]:
    """A conversation's messages, replies and results, including compacted ones, but not headway's own notes."""
    is_a_note = (_c.kind == "message") & (_c.body.contains('"source":"headway"') | _c.body.contains(_BARE_RESUME))
    shown = ~is_a_note & ~_c.body.endswith('"unchecked":"all"}')
    query = _ALL.where(_c.conversation_id == conversation_id, _c.kind.in_(("message", "reply", "result")), shown)
    return _read(connection, query.order_by(_c.id).limit(limit).offset(offset))


def of_conversation(
    connection: Connection,
    conversation_id: str,
    kinds: Collection[str],
    after: int,
    limit: int | None,
    subagents: bool = False,
) -> list[Record]:
    family = select(turns.c.conversation_id).where(turns.c.root_conversation_id == conversation_id)
    wanted = _c.conversation_id.in_(family) if subagents else _c.conversation_id == conversation_id
    return _read(connection, _ALL.where(wanted, _c.kind.in_(kinds), _c.id > after).order_by(_c.id).limit(limit))


def ids_in_family(connection: Connection, root: str, kinds: Collection[str], first: int, last: int) -> list[int]:
    """The ids from `first` to `last` of the records of a conversation and its sub-agents."""
    family = select(turns.c.conversation_id).where(turns.c.root_conversation_id == root)
    wanted = (_c.conversation_id.in_(family), _c.kind.in_(kinds), _c.id.between(first, last))
    return list(connection.scalars(select(_c.id).where(*wanted)))


def since_each(
    connection: Connection, column: Scope, cursors: Mapping[str, int], kinds: tuple[str, ...], limit: int
) -> dict[str, list[Record]] | None:
    """Reads on from a cursor in each of many turns or conversations. Gives None if that makes `limit` records."""
    statement = _since_each(connection.dialect.name, column, kinds)
    rows = connection.execute(statement, {"cursors": json.dumps(cursors, ensure_ascii=False), "limit": limit}).all()
    if len(rows) == limit:
        return None
    found: dict[str, list[Record]] = {name: [] for name in cursors}
    for record_id, name, turn_id, body in sorted(map(tuple, rows)):
        found[name].append(Record(record_id, turn_id, _BODY.validate_json(body)))
    return found


@cache
def _since_each(dialect: str, column: Scope, kinds: tuple[str, ...]) -> Executable:
    """Both forms make the database look each cursor up in an index, whatever it thinks of the table's size."""
    listed = ", ".join(f"'{kind}'" for kind in kinds)
    is_wanted = f"r.{column} = cursors.key AND r.id > CAST(cursors.value AS bigint) AND r.kind IN ({listed})"
    source = f"json_each(:cursors) AS cursors CROSS JOIN headway_records AS r WHERE {is_wanted}"
    if dialect == "postgresql":
        each = f"SELECT * FROM headway_records AS r WHERE {is_wanted} OFFSET 0"
        source = f"json_each_text(CAST(:cursors AS json)) AS cursors, LATERAL ({each}) AS r"
    return text(f"SELECT r.id, cursors.key, r.turn_id, r.body FROM {source} LIMIT :limit")


def reply_before(connection: Connection, record: Record) -> Reply | None:
    """The last reply that the record's turn had when the record was written."""
    query = _ALL.where(_c.turn_id == record.turn_id, _c.kind == "reply", _c.id < record.id)
    found = _read(connection, query.order_by(_c.id.desc()).limit(1))
    return next((each.body for each in found if isinstance(each.body, Reply)), None)


def newest_id(connection: Connection) -> int:
    return connection.scalar(select(func.max(_c.id))) or 0


def first_spoken(connection: Connection, conversation_id: str) -> dict[str, int]:
    """The id of each turn's first record in the transcript, which gives the order in which the turns ran."""
    query = select(_c.turn_id, func.min(_c.id)).where(_c.conversation_id == conversation_id, _IS_SHOWN)
    return {row[0]: row[1] for row in connection.execute(query.group_by(_c.turn_id))}


def of_turns(connection: Connection, turn_ids: Collection[str], kinds: Collection[str]) -> list[Record]:
    return _read(connection, _ALL.where(_c.turn_id.in_(turn_ids), _c.kind.in_(kinds)).order_by(_c.id))


def existing(connection: Connection, turn_ids: Collection[str], wanted: Collection[str]) -> set[tuple[str, str]]:
    """Each turn id and key, among those given, that has a record."""
    query = select(_c.turn_id, _c.key).where(_c.key.in_(wanted), _c.turn_id.in_(turn_ids))
    return {(row.turn_id, row.key) for row in connection.execute(query)}


def with_keys(connection: Connection, wanted: list[str]) -> set[tuple[str, str]]:
    """The turn id and key of each record with one of these keys. It suits keys that few turns share."""
    return {(turn_id, key) for turn_id, key in connection.execute(_WITH_KEYS, {"keys": wanted})}


def turns_with(connection: Connection, key: str) -> list[str]:
    """The ids of the turns that have a record with this key."""
    return list(connection.scalars(select(_c.turn_id).where(_c.key == key)))


def latest_starts(connection: Connection, turn_id: str) -> list[tuple[int, Start]]:
    """A turn's recent starts with their record ids, the newest first."""
    query = _ALL.where(_c.turn_id == turn_id, _c.kind.in_(("call", "request", "code"))).order_by(_c.id.desc())
    found = _read(connection, query.limit(_MAX_OPEN_STARTS))
    return [(record.id, record.body) for record in found if isinstance(record.body, Start)]


def rewrite(connection: Connection, record_id: int, body: Start | Summary | Fragment) -> None:
    """Replaces a released start, a summary that has just been copied, or a merged fragment. No other record changes."""
    connection.execute(_REWRITE, {"record": record_id, "body": body.model_dump_json()})


def remove(connection: Connection, record_ids: Collection[int]) -> None:
    connection.execute(_REMOVE_IDS, {"ids": list(record_ids)})


def copy(
    connection: Connection, source: str, target: str, new_turn_ids: Mapping[str, str], but: Collection[str]
) -> dict[int, int]:
    """Copies some turns' records to an empty conversation, in order, leaving out the kinds in `but`.

    Gives each copy's id by its original's.
    """
    listed = select(_c.id, _c.turn_id).where(_c.conversation_id == source, _c.kind.not_in(but)).order_by(_c.id)
    originals = [row.id for row in connection.execute(listed) if row.turn_id in new_turn_ids]
    for first in range(0, len(originals), _COPIED_AT_ONCE):
        page = select(records).where(_c.id.in_(originals[first : first + _COPIED_AT_ONCE])).order_by(_c.id)
        rows = [
            {
                "conversation_id": target,
                "turn_id": new_turn_ids[row.turn_id],
                "key": row.key,
                "kind": row.kind,
                "body": row.body,
            }
            for row in connection.execute(page)
        ]
        connection.execute(_INSERT, rows)
    copies = connection.scalars(select(_c.id).where(_c.conversation_id == target).order_by(_c.id))
    return dict(zip(originals, copies, strict=True))


def remove_code_starts(connection: Connection, turn_id: str) -> None:
    connection.execute(_REMOVE_CODE_STARTS, {"turn": turn_id})


def has_masked_result(connection: Connection, turn: StoredTurn) -> bool:
    """Whether a secret was taken out of any result in the turn's conversation or its sub-agents'."""
    family = select(turns.c.conversation_id).where(turns.c.root_conversation_id == turn.root_conversation_id)
    masked = (_c.conversation_id.in_(family), _c.kind == "result", _c.body.contains('"masked":true'))
    return connection.scalar(select(_c.id).where(*masked).limit(1)) is not None


def newest(connection: Connection, after: int | None) -> dict[int, tuple[str, str]]:
    """The turn id and root conversation id of each record since `after`, or of the last record if that is None."""
    rows = connection.execute(_LAST) if after is None else connection.execute(_SINCE, {"after": after})
    return {record_id: (turn_id, root) for record_id, turn_id, root in rows}


def last_id(connection: Connection, turn_id: str) -> int:
    return connection.scalar(select(func.max(_c.id)).where(_c.turn_id == turn_id)) or 0


def whole_result(connection: Connection, conversation_id: str, call_id: str) -> str | None:
    """The fullest text that the store has of a call's result."""
    best_first = (keys.whole_result(call_id), keys.late_result(call_id), keys.result(call_id))
    query = select(_c.key, _c.body).where(_c.key.in_(best_first), _c.conversation_id == conversation_id)
    found = {row.key: row.body for row in connection.execute(query)}
    for key in best_first:
        if key in found:
            return getattr(_BODY.validate_json(found[key]), "text", None)
    return None


def _read(connection: Connection, query: Executable, **values: Any) -> list[Record]:
    return [Record(id, turn_id, _BODY.validate_json(body)) for id, turn_id, body in connection.execute(query, values)]
