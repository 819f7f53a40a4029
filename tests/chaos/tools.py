"""The tools and the hook that the chaos workers serve. Each run is written to the journal before anything else."""

import inspect
import os
import time

import chaos_journal as journal
import chaos_machine

import headway

MOST_POISON_DEATHS = 8  # After these the poison is harmless, so that a run that has no bound can end and say so.

chaos_machine.set_up()


def act(call: headway.Call, what: str, seconds: float = 0, fatal: bool = False) -> str:
    journal.note("began", what, call.key)
    if fatal:
        os.kill(os.getpid(), 9)
    time.sleep(seconds)
    journal.note("ended", what, call.key)
    return f"did {what}"


def lose_the_answer(call: headway.Call, what: str, seconds: float = 0) -> str:
    """A slow one is lost on its way there, once. Any other is lost on its way back."""
    if seconds and not (tried := call.workspace / f"tried-{call.key}").exists():
        tried.touch()
    else:
        journal.note("began", what, call.key)
    raise TimeoutError("no answer")


def defer(call: headway.Call, what: str) -> object:
    journal.note("began", what, call.key)
    journal.note("token", what, call.token)
    return headway.Deferred(what)


def find_if_begun(what):
    return f"did {what}" if journal.count("began", what) else None


def find_if_ended(what):
    """A long write takes effect only at its end. Until then, the other side knows nothing of it."""
    return f"did {what}" if journal.count("ended", what) else None


def _reconciled_by(function):
    """Release 0.1 may be the one on trial, and it has no `reconcile`."""
    return {"reconcile": function} if "reconcile" in inspect.signature(headway.tool).parameters else {}


class Poison(getattr(headway, "Hooks", object)):  # Release 0.1 has no hooks, and is not given this one.
    def on_message(self, run, text):
        if journal.count("poisoned", text) < MOST_POISON_DEATHS:
            journal.note("poisoned", text)
            os._exit(1)
        return text


read, poll, idempotent, write = (headway.tool(name=e, effect=e)(act) for e in ("read", "poll", "idempotent", "write"))
approved = headway.tool(name="approved", approval="always")(act)
tightened = headway.tool(name="tightened", approval="always" if journal.DEPLOY > 1 else "never")(act)
added = headway.tool(name="added", effect="read")(act)
lossy = headway.tool(name="lossy", **_reconciled_by(find_if_begun))(lose_the_answer)
long_write = headway.tool(name="long_write", **_reconciled_by(find_if_ended))(act)
deferred = headway.tool(name="deferred")(defer)
payment = headway.tool(name="payment")(lose_the_answer)  # With no `reconcile`, each one stops its turn.

if os.environ.get("CHAOS_SABOTAGE"):  # Breaks a promise on purpose: a write is begun again after a crash.
    from headway.policies.turn import effects

    effects.may_repeat = lambda _: True
