"""What one worker's activities share."""

import asyncio
from collections import OrderedDict
from dataclasses import dataclass, field

import structlog
from sqlalchemy import Connection
from temporalio import activity

from headway._setup.project import Project
from headway._store import records, turns
from headway._store.database import Database
from headway._types.errors import StoreUnreachable
from headway._types.records import Record
from headway.activities.in_flight import InFlight
from headway.activities.model.transport import Providers
from headway.activities.tools.toolbox import Toolbox
from headway.policies.context import transcript
from headway.policies.redaction import without_keys

_CACHED_TURNS = 128


@dataclass
class Session:
    """A running turn as last read from the store. It saves reading the whole transcript at every step."""

    turn: turns.StoredTurn
    edition: int
    records: list[Record] = field(default_factory=list)

    def catch_up(self, connection: Connection) -> list[Record]:
        known = self.records
        fresh = records.transcript(connection, self.turn.view.conversation_id, after=known[-1].id if known else 0)
        self.records = transcript.live(known + fresh)
        return self.records


class Runtime:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.secrets = project.config.secrets()
        self.secret_variables = project.config.secret_variables()
        self.toolbox = Toolbox(project)
        self.providers = Providers(self.secrets)
        self.store = Database(project.store_url)
        self.in_flight = InFlight()
        self.searchable: asyncio.Future[bool]  # Whether the search attributes are registered. The plugin sets it.
        self.repeatable: set[asyncio.Task[object]] = set()  # Model requests, which a hurried exit may cut.
        self._sessions: OrderedDict[tuple[str, str], Session] = OrderedDict()

    async def close(self) -> None:
        await self.in_flight.close()
        await self.toolbox.close()
        await self.providers.close()
        await self.store.close()

    def redacted(self, text: str) -> str:
        return without_keys(text, self.secrets)

    async def session(self, edition: int = 0) -> Session:
        """The turn that the current activity belongs to."""
        key = _session_key()
        session = self._sessions.get(key)
        if session is None or session.edition < edition:
            if (turn := await self.store.read(turns.get, key[0])) is None:
                raise self.wrong_store(f"the turn {key[0]}")
            session = Session(turn, edition)
        structlog.contextvars.bind_contextvars(conversation_id=session.turn.view.conversation_id)
        self._sessions[key] = session
        self._sessions.move_to_end(key)
        if len(self._sessions) > _CACHED_TURNS:
            self._sessions.popitem(last=False)
        return session

    def remember(self, turn: turns.StoredTurn) -> None:
        self._sessions[_session_key()] = Session(turn, edition=0)

    def forget(self) -> None:
        self._sessions.pop(_session_key(), None)

    def wrong_store(self, what: str) -> StoreUnreachable:
        return StoreUnreachable(
            f"{what} is kept in another store than this worker's ({self.store}); "
            "give every worker on the queue the same HEADWAY_STORE"
        )


def _session_key() -> tuple[str, str]:
    info = activity.info()
    return str(info.workflow_id), str(info.workflow_run_id)
