"""What one worker's activities share."""

import asyncio
import json
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Collection, Iterable
from contextlib import suppress
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import structlog
from temporalio import activity
from temporalio.client import Client

from headway._retrying import retry_through_outage
from headway._setup.endpoint import Endpoint
from headway._setup.project import Project
from headway._setup.tool import Run
from headway._store.ledger import Ledger
from headway._temporal import executions
from headway._temporal.namespaces import Namespaces
from headway._types import operations as ops
from headway._types.base import Frozen
from headway._types.errors import StoreBehind, Unavailable, WrongWorker
from headway._types.records import HookVerdict, Message, Record
from headway._types.settings import RULES, TurnSpec
from headway._types.stored import StoredTurn
from headway._types.turn import Turn
from headway.activities import turn_keys
from headway.activities.deps import Deps
from headway.activities.hooks import Hookbox, HookFailed, TurnHooks
from headway.activities.model.file_memory import FileMemory
from headway.activities.model.live_text import TextWriter
from headway.activities.model.transport import Providers
from headway.activities.search_attributes import SearchAttributes
from headway.activities.tools.builtin.own_files import OwnFiles
from headway.activities.tools.toolbox import Toolbox
from headway.activities.tools.turn_tools import TurnTools
from headway.activities.tools.write_marks import WriteMarks
from headway.activities.turn.arrivals import Arrivals
from headway.activities.turn.other_stores import OtherStores
from headway.activities.work.lease import WorkerLease
from headway.activities.work.notifier import Notifier
from headway.activities.work.runner import Runner
from headway.activities.work.users_code import UsersCode
from headway.policies.context import chat, compaction, transcript
from headway.policies.redaction import as_json_without_keys, without_keys
from headway.policies.turn import abilities

_MIN_SESSIONS = 128
_MESSAGES_SECONDS = 20  # How long the application's code waits for the store, when it asks for the messages.

_turn_tools: ContextVar[TurnTools | None] = ContextVar("turn_tools", default=None)


@dataclass
class Session:
    """A cache of a running turn, as last read from the store. It saves reading the whole transcript at every step."""

    turn: StoredTurn
    edition: int
    records: list[Record] = field(default_factory=list)
    keys: turn_keys.TurnKeys = field(default_factory=turn_keys.TurnKeys)
    plans: dict[tuple[int, int], compaction.Plan] = field(default_factory=dict)

    @property
    def seen(self) -> int:
        """The id of the last record that this session has read."""
        return self.records[-1].id if self.records else 0

    @cached_property
    def context(self) -> transcript.Context:
        return transcript.context_of(self.records)

    def catch_up(self, fresh: list[Record]) -> None:
        """Adds the records that this session has not seen, and drops the cached context."""
        seen = self.seen
        new = [record for record in fresh if record.id > seen]
        if new:
            self.records = transcript.live(self.records + new)
            vars(self).pop("context", None)


class Runtime:
    def __init__(self, project: Project, namespaces: Namespaces | None = None) -> None:
        self.project = project
        self._configured_secrets = project.config.secrets()
        self.secret_variables = project.config.secret_variables()
        self.toolbox = Toolbox(project)
        self.deps = Deps(project)
        self.hookbox = Hookbox(project)
        self._key_functions = {
            name: project.function(provider.api_key_from) for name, provider in project.config.providers.items()
        }
        self.providers = Providers(lambda: self.secrets)
        self.ledger = Ledger(project.store_url, lambda: self.secrets)
        self.text_writer = TextWriter(self.ledger)
        self.own_files = OwnFiles(project, self.ledger.file)
        self.abilities = self._abilities()
        concurrency = project.environment.concurrency
        self.namespaces = namespaces or Namespaces()
        self.notifier = Notifier(self.ledger, self.namespaces)
        self.lease = WorkerLease(self.ledger, self.abilities, self.notifier.nudge)
        self.runner = Runner(self.ledger, self.lease, self.notifier, concurrency, self.encoded)
        self.users_code = UsersCode(self.ledger, self.lease, self.runner)
        self.write_marks = WriteMarks(self.lease.id)
        self.request_slots = asyncio.Semaphore(concurrency)
        self.file_memory = FileMemory()
        self.search_attributes = SearchAttributes()
        self.arrivals = Arrivals()
        self.other_stores = OtherStores(self.ledger)
        self.grace_seconds = project.environment.grace_seconds
        self._draining_since: float | None = None
        self._sessions: OrderedDict[tuple[str, str], Session] = OrderedDict()
        self._max_sessions = max(2 * concurrency, _MIN_SESSIONS)

    def serve(self, client: Client, queue: str) -> None:
        """Starts what runs beside the activities. Nothing is awaited, since a worker may be stopped at any moment."""
        self.search_attributes.probe(client)
        self.other_stores.survey(client, queue)
        self.lease.hold(queue)
        self.deps.open()
        self.notifier.serve(client)

    def begin_draining(self) -> None:
        self._draining_since = self._draining_since or time.monotonic()
        self.lease.is_draining = True

    async def close(self) -> None:
        self.begin_draining()
        drained_for = time.monotonic() - (self._draining_since or 0)
        self._draining_since = None
        await self.runner.close(self.grace_seconds - drained_for)
        await self.text_writer.close()
        await self.notifier.close()
        await self.other_stores.close()
        await self.toolbox.close()
        await self.deps.close()
        await self.providers.close()
        await self.lease.give_up()
        await self.ledger.close()

    @property
    def secrets(self) -> list[str]:
        tokens = self.providers.credentials.secrets
        return turn_keys.beside([*tokens, *self._configured_secrets] if tokens else self._configured_secrets)

    async def run_of(self, view: Turn, context: object, message: str = "") -> Run:
        await self.deps.ready()
        return self.run_with_open_deps(view, context, message)

    def run_with_open_deps(self, view: Turn, context: object, message: str = "") -> Run:
        """`message` is the turn's own, if that may not have joined the transcript yet."""

        async def messages() -> list[dict[str, Any]]:
            records = await retry_through_outage(lambda: self.transcript(view.conversation_id), _MESSAGES_SECONDS)
            if message and not any(record.turn_id == view.turn_id for record in records):
                records.append(Record(0, view.turn_id, Message(text=message)))
            return chat.said_in(records)

        return Run(
            turn_id=view.turn_id,
            conversation_id=view.conversation_id,
            agent=view.agent,
            context=deepcopy(context),
            labels=dict(view.labels),
            deps=self.deps.value,
            owner=view.owner,
            _messages=messages,
        )

    # A replay overrides these two, to read from its recording.

    async def transcript(self, conversation_id: str) -> list[Record]:
        return await self.ledger.transcript(conversation_id)

    async def read_files(self, turn: StoredTurn, digests: Collection[str]) -> dict[str, bytes]:
        return await self.ledger.read_files(turn.root_conversation_id, digests)

    def tools_of(self, turn: StoredTurn) -> TurnTools:
        return self.tools_for(turn.view, turn.spec.context)

    def tools_for(self, view: Turn, context: object) -> TurnTools:
        """Gives a turn's tools. Each activity has a context of its own, and so gets them afresh."""
        tools = _turn_tools.get()
        if tools is None or tools.turn_id != view.turn_id:
            tools = TurnTools(
                self.toolbox, view.turn_id, view.agent, partial(self.run_of, view, context), self.users_code
            )
            _turn_tools.set(tools)
        return tools

    def hooks(self, view: Turn, spec: TurnSpec) -> TurnHooks:
        return TurnHooks(self.hookbox.of(spec), view, spec, self.run_of, self.redacted, self.users_code.call)

    async def verdict(self, turn: StoredTurn, subject: str, ask: Callable[[], Awaitable[HookVerdict]]) -> HookVerdict:
        """Gives the stored verdict on `subject`. If there is none, it runs the hooks with `ask` and stores theirs."""
        ledger = self.ledger
        return await ledger.verdict_on(turn, subject) or await ledger.keep_verdict(turn, subject, await ask())

    async def endpoint(self, model: str, view: Turn, context: object) -> Endpoint:
        """Gives the model's endpoint, with this turn's own API key if the provider has `api_key_from`."""
        endpoint = self.project.config.endpoint(model)
        provider = endpoint.provider_name
        key_for = self._key_functions[provider]
        if key_for is None:
            return endpoint
        run = await self.run_of(view, context)
        what = f"api_key_from of {provider}"
        try:
            key = await self.users_code.call(what, lambda: key_for(run))
        except Unavailable:
            raise
        except Exception as error:
            raise HookFailed(what) from error
        if not isinstance(key, str | None):
            raise TypeError(f"{what} must give a text, and gave a {type(key).__name__}")
        key = (key or "").strip()
        turn_keys.learn(provider, key)
        return replace(endpoint, turns_key=key)

    async def learn_keys(self, chain: Iterable[str], view: Turn, context: object) -> None:
        """Fetches the turn's API keys, so that they are masked before the first request, and on any worker."""
        for model in chain:
            provider = model.partition("/")[0]
            known = turn_keys.current.get()
            if self._key_functions.get(provider) and not (known and provider in known.providers):
                with suppress(Exception):  # A request to this model will meet the same error, and report it.
                    await self.endpoint(model, view, context)

    def encoded(self, result: Frozen) -> dict[str, Any]:
        """Encodes an activity's result for Temporal's history, with API keys masked."""
        plain: dict[str, Any] = json.loads(
            as_json_without_keys(json.dumps(ops.encoded(result), ensure_ascii=False), self.secrets)
        )
        return plain

    def redacted(self, text: str) -> str:
        """Masks API keys. Use it before a text is cut, digested, sealed, or shown to a hook or a model."""
        return without_keys(text, self.secrets)

    def protects_own_files(self, spec: TurnSpec) -> bool:
        return spec.protects_own_files or self.project.config.protect_own_files

    async def searchable(self) -> bool:
        return await self.search_attributes.usable(activity.client())

    async def session(self, edition: int = 0) -> Session:
        """Gives the session of the current activity's turn. One that is older than `edition` is read afresh."""
        key = _session_key()
        session = self._sessions.get(key)
        if session is None or session.edition < edition:
            session = Session(await self.stored_turn(key[0]), edition)
        structlog.contextvars.bind_contextvars(conversation_id=session.turn.view.conversation_id)
        self._sessions[key] = session
        self._sessions.move_to_end(key)
        if len(self._sessions) > self._max_sessions:
            self._sessions.popitem(last=False)
        turn_keys.current.set(session.keys)
        await self.learn_keys(session.turn.spec.settings.chain, session.turn.view, session.turn.spec.context)
        return session

    async def stored_turn(self, turn_id: str) -> StoredTurn:
        """Reads a turn that has been opened. If it is missing, the store is behind or is the wrong store."""
        if turn := await self.ledger.turn(turn_id):
            return turn
        if await executions.store_of(activity.client(), turn_id) == await self.ledger.id():
            raise StoreBehind(f"the turn {turn_id}")
        raise self.wrong_store(f"the turn {turn_id}")

    def remember(self, turn: StoredTurn) -> None:
        self._sessions[_session_key()] = Session(turn, edition=0, keys=turn_keys.current.get() or turn_keys.TurnKeys())

    def forget(self) -> None:
        """Drops the current turn's session, so that its next activity reads the turn from the store."""
        self._sessions.pop(_session_key(), None)

    def wrong_store(self, what: str) -> WrongWorker:
        return WrongWorker(
            f"{what} is kept in another store than this worker's ({self.ledger}); "
            "give every worker on the queue the same HEADWAY_STORE"
        )

    async def require(self, spec: TurnSpec, *wanted: str) -> None:
        """Raises WrongWorker if this worker lacks an essential ability, or another has more of the `wanted` ones."""
        lacking = self._abilities_to_check(abilities.essential_to(spec)) - self.abilities
        if lacking:
            raise WrongWorker(f"it needs a worker that has {min(lacking)}")
        await self.prefer_another_with(abilities.agent(spec.agent), *map(abilities.hooks, spec.hooked), *wanted)

    async def prefer_another_with(self, *wanted: str) -> None:
        """Raises WrongWorker if another worker on this task queue has more of the `wanted` abilities."""
        asked = self._abilities_to_check(wanted)
        if not self.abilities.issuperset(asked):
            queue = activity.info().task_queue
            others = [worker.abilities for worker in await self.ledger.workers() if queue in worker.queues]
            if lacking := abilities.better_elsewhere(asked, self.abilities, others):
                raise WrongWorker(f"it needs a worker that has {lacking}")

    def _abilities_to_check(self, wanted: Collection[str]) -> set[str]:
        """A worker that defines no agent checks for DEFINED_DEFAULT too, so that it gives way to a real "default"."""
        return set(wanted) if self.project.defines_agents else abilities.with_defined_default(wanted)

    def _abilities(self) -> frozenset[str]:
        agents = self.project.agents
        tools = (abilities.tool(agent, name) for agent in agents for name in self.toolbox.of(agent).offered.functions)
        providers = map(abilities.provider, self.project.config.providers)
        own = [*map(abilities.agent, agents), *map(abilities.hooks, self.hookbox.by_agent), *tools]
        if self.project.defines_agents and "default" in agents:
            own.append(abilities.DEFINED_DEFAULT)
        return frozenset([*map(abilities.rules, range(RULES + 1)), *own, *providers])


def _session_key() -> tuple[str, str]:
    info = activity.info()
    return str(info.workflow_id), str(info.workflow_run_id)
