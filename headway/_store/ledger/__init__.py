"""The ledger: the only way to the store, and the place where headway's promises are enforced.

Each method is one transaction. A method that writes takes the conversation's lock, checks, and only then writes,
because a worker may have been frozen since its last read. `TurnEnded` tells such a worker that it is too late.
"""

from collections.abc import Callable, Collection, Coroutine
from functools import cached_property
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection

from headway._store import (
    breakers,
    conversations,
    database,
    deferred,
    files,
    learning,
    leases,
    leftovers,
    records,
    spending,
    turns,
    wait_list,
    wakeups,
)
from headway._store.database import Database, Mode
from headway._store.ledger import (
    approvals,
    calls,
    completing,
    deferring,
    deleting,
    forking,
    incoming,
    lifecycle,
    opening,
    reading,
    requests,
    streams,
    traffic,
    verdicts,
    withdrawing,
    work,
)
from headway._types.stored import Attempted, Worker

P = ParamSpec("P")
R = TypeVar("R")


def _transaction(
    mode: Mode, function: Callable[Concatenate[Connection, P], R], brief: bool = False
) -> Callable[Concatenate["Ledger", P], Coroutine[Any, Any, R]]:
    """Makes a `Ledger` method that runs `function` in one transaction.

    A `brief` transaction touches few rows, so on SQLite it runs on the event loop instead of in a thread.
    """

    async def run(ledger: "Ledger", /, *args: P.args, **kwargs: P.kwargs) -> R:
        runner = ledger._database.run_briefly if brief else ledger._database.run
        secrets = ledger._secrets()  # Read here, since the transaction's thread does not know which turn it works for.

        def transaction(connection: Connection) -> R:
            connection.info[database.SECRETS] = secrets
            return function(connection, *args, **kwargs)

        return await runner(mode, transaction)

    return run


class Ledger:
    record_message = _transaction("write", opening.record_message, brief=True)
    open_turn = _transaction("write", opening.open_turn, brief=True)
    earlier_copy = _transaction("read", opening.earlier_copy, brief=True)
    import_turn = _transaction("write", opening.import_turn)
    take_place = _transaction("write", opening.take_place, brief=True)
    add_note = _transaction("write", lifecycle.add_note)
    publish = _transaction("write", lifecycle.publish, brief=True)
    publish_unadmitted = _transaction("write", lifecycle.publish_unadmitted)
    amend = _transaction("write", lifecycle.amend)
    close_turn = _transaction("write", lifecycle.close_turn, brief=True)
    close_unadmitted = _transaction("write", lifecycle.close_unadmitted)
    close_abandoned = _transaction("write", lifecycle.close_abandoned)

    take_message = _transaction("write", incoming.take_message)
    take_answer = _transaction("write", incoming.take_answer)
    withdraw_turn = _transaction("write", opening.withdraw_turn)
    open_before = _transaction("read", turns.open_before)

    read_request = _transaction("read", requests.read_request, brief=True)
    claim_request = _transaction("write", requests.claim_request, brief=True)
    settle_request = _transaction("write", requests.settle_request, brief=True)
    add_text = _transaction("write", streams.add_text, brief=True)
    merge_text = _transaction("write", streams.merge_text, brief=True)
    finish_request = _transaction("write", requests.finish_request, brief=True)
    accept_reply = _transaction("write", requests.accept_reply, brief=True)
    add_summary = _transaction("write", requests.add_summary)

    record_probe = _transaction("write", traffic.record_probe)
    others_of = _transaction("read", traffic.others)
    join_wait_list = _transaction("write", traffic.join_wait_list)
    wake_from_wait_lists = _transaction("write", traffic.wake_from_wait_lists)
    leave_wait_list = _transaction("write", wait_list.leave)

    read_call = _transaction("read", calls.read_call, brief=True)
    claim_call = _transaction("write", calls.claim_call, brief=True)
    claim_write = _transaction("synced", calls.claim_call)  # A power cut must not undo a write's start.
    send_back_for_approval = _transaction("write", calls.send_back_for_approval)
    add_progress = _transaction("write", calls.add_progress)
    answer_call = _transaction("write", calls.answer_call, brief=True)
    finish_call = _transaction("write", calls.finish_call, brief=True)
    withhold_result = _transaction("write", calls.withhold_result)
    unknown_calls = _transaction("read", calls.unknown_calls)
    ran_before = _transaction("read", calls.ran_before)
    writes_of = _transaction("read", calls.writes_of)
    has_masked_result = _transaction("read", records.has_masked_result)
    whole_result = _transaction("read", records.whole_result)

    defer_call = _transaction("write", deferring.defer_call, brief=True)
    give_up_call = _transaction("write", deferring.give_up_call)
    deferred_call = _transaction("read", deferring.read)
    deferred_state = _transaction("read", deferred.get, brief=True)
    outstanding_in = _transaction("read", deferred.outstanding_in)
    is_idle = _transaction("read", completing.is_idle)
    call_behind = _transaction("read", deferring.stored_call)
    detach_call = _transaction("write", deferring.detach)
    settle_call = _transaction("write", deferring.settle)
    left_pending_by = _transaction("read", deferring.left_pending_by)
    taken_result = _transaction("read", incoming.taken_result)
    take_result = _transaction("write", incoming.take_result)
    complete_call = _transaction("synced", completing.complete)  # Its sender is told not to send it again.
    clients_call = _transaction("read", completing.clients_call)
    withdraw_job = _transaction("write", withdrawing.withdraw_job)
    fast_forward = _transaction("write", completing.fast_forward)

    show_call = _transaction("write", approvals.show_call)
    decide = _transaction("write", approvals.decide)
    denial_of = _transaction("read", approvals.denial_of)
    shown_calls = _transaction("read", approvals.shown_calls)
    whole_arguments = _transaction("read", approvals.whole_arguments)

    verdict_on = _transaction("read", verdicts.find)
    keep_verdict = _transaction("write", verdicts.keep)

    add_message_files = _transaction("write", opening.add_message_files)
    add_result_files = _transaction("write", calls.add_result_files)
    read_files = _transaction("read", files.read)

    set_budget = _transaction("write", spending.set_budget)
    budget = _transaction("read", spending.budget, brief=True)
    budgets = _transaction("read", spending.every_budget)
    label_names = _transaction("read", spending.label_names)
    usage = _transaction("read", spending.used)

    workers = _transaction("read", leases.workers)
    claim_code = _transaction("write", work.claim_code, brief=True)
    finish_code = _transaction("write", work.finish_code, brief=True)
    park = _transaction("write", work.park, brief=True)
    withdraw_work = _transaction("write", work.withdraw, brief=True)
    unwanted_work = _transaction("read", work.unwanted, brief=True)

    check_outbox = _transaction("read", work.check_outbox, brief=True)
    put_wakeup = _transaction("write", wakeups.put, brief=True)
    take_wakeups = _transaction("write", wakeups.take_due, brief=True)
    remove_wakeups = _transaction("write", wakeups.remove, brief=True)

    turn = _transaction("read", turns.get, brief=True)
    now = _transaction("read", database.now, brief=True)
    statuses = _transaction("read", turns.statuses)
    queue_of = _transaction("read", turns.queue_of, brief=True)
    has_opened_turn = _transaction("read", turns.has_opened_turn, brief=True)
    first_in_queue = _transaction("read", turns.head, brief=True)
    latest_turn = _transaction("read", turns.latest_of, brief=True)
    newest_turns = _transaction("read", turns.newest)
    turns_of = _transaction("read", turns.of_conversation)
    descendants = _transaction("read", turns.descendants)
    known_messages = _transaction("read", turns.known_messages)
    open_turns_of = _transaction("read", turns.open_in_family)
    open_since_before = _transaction("read", deleting.open_since_before)
    just_ended = _transaction("read", deleting.just_ended)
    idle_conversations = _transaction("read", deleting.idle_conversations)
    transcript = _transaction("read", records.transcript)
    said_in = _transaction("read", reading.said_in)
    reply_before = _transaction("read", records.reply_before)
    records_of = _transaction("read", records.of_turn)
    turn_events = _transaction("read", reading.turn_events)
    newest_records = _transaction("read", records.newest, brief=True)
    last_record = _transaction("read", records.last_id)
    patterns = _transaction("read", learning.learned, brief=True)
    breakers_in_use = _transaction("read", breakers.everything)
    breaker_of = _transaction("read", breakers.health_of)

    owner_of = _transaction("read", conversations.owner_of, brief=True)
    check_owner = _transaction("read", conversations.check_owner, brief=True)
    conversations_of = _transaction("read", conversations.page)
    inbox = _transaction("read", reading.inbox)
    conversation_events = _transaction("read", reading.events)
    news = _transaction("read", reading.news, brief=True)
    snapshot = _transaction("write", reading.snapshot)  # On SQLite, only a write sees one moment in all its statements.
    recording = _transaction("write", reading.recording)
    fork = _transaction("write", forking.fork)
    rewind = _transaction("write", forking.rewind)
    latest_version = _transaction("read", conversations.latest_version, brief=True)
    write_before_rewind = _transaction("read", forking.write_before_rewind, brief=True)

    owned_by = _transaction("read", conversations.ids_of)
    erase_conversation = _transaction("write", deleting.erase)
    anonymise_usage = _transaction("write", spending.anonymise)
    note_leftover = _transaction("write", leftovers.add)
    leftovers_of = _transaction("read", leftovers.page)
    leftovers_elsewhere = _transaction("read", leftovers.elsewhere)
    remove_leftovers = _transaction("write", leftovers.remove)

    add_diagnosis = _transaction("write", lifecycle.add_diagnosis)
    delete_conversation = _transaction("write", deleting.delete)
    forget_patterns = _transaction("write", learning.forget)
    reset_breakers = _transaction("write", traffic.reset)

    def __init__(self, url: str, secrets: Callable[[], Collection[str]] = tuple) -> None:
        """`secrets` gives the API keys that must not be stored."""
        self._secrets = secrets
        self._url = url
        self._database = Database(url)

    def __str__(self) -> str:
        return str(self._database)

    @property
    def file(self) -> Path | None:
        return self._database.file

    def exists(self) -> bool:
        return self._database.exists()

    async def id(self) -> str:
        return await self._database.id()

    @property
    def token_key(self) -> str:
        """The key that signs calls' tokens. It is known once any transaction has run."""
        return self._database.token_key

    async def scrub(self) -> bool:
        return await self._database.scrub()

    async def close(self) -> None:
        await self._database.close()
        if "_lease_database" in vars(self):
            await self._lease_database.close()

    # The two lease methods block. They are for the lease's own thread, which must never queue behind turns.

    def renew_lease(self, lease: str, worker: Worker, dropped: Collection[Attempted]) -> None:
        self._lease_database.transact("write", lambda connection: work.renew_lease(connection, lease, worker, dropped))

    def give_up_lease(self, lease: str, dropped: Collection[Attempted]) -> None:
        self._lease_database.transact("write", lambda connection: work.give_up_lease(connection, lease, dropped))

    @cached_property
    def _lease_database(self) -> Database:
        return self._database if self.file else Database(self._url, impatient=True)
