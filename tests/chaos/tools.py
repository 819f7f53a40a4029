"""The tools that the chaos workers serve. Each run is written to the journal before anything else."""

import inspect
import os
import time

import headway

DEPLOY = int(os.environ.get("CHAOS_DEPLOY", "1"))


def note(call, event, what):
    with (call.workspace / "journal").open("a") as journal:
        print(event, what, call.key, os.getpid(), DEPLOY, file=journal)


def act(call: headway.Call, what: str, seconds: float = 0, fatal: bool = False) -> str:
    note(call, "began", what)
    if fatal:
        os.kill(os.getpid(), 9)
    time.sleep(seconds)
    note(call, "ended", what)
    return f"did {what}"


def lose_the_answer(call: headway.Call, what: str, seconds: float = 0) -> str:
    """A slow one is lost on its way there, once. Any other is lost on its way back."""
    if seconds and not (tried := call.workspace / f"tried-{call.key}").exists():
        tried.touch()
    else:
        note(call, "began", what)
    raise TimeoutError("no answer")


def find(call, what):
    return f"did {what}" if f"began {what} " in (call.workspace / "journal").read_text() else None


read, poll, idempotent, write = (headway.tool(name=e, effect=e)(act) for e in ("read", "poll", "idempotent", "write"))
approved = headway.tool(name="approved", approval="always")(act)
tightened = headway.tool(name="tightened", approval="always" if DEPLOY > 1 else "never")(act)
added = headway.tool(name="added", effect="read")(act)
_reconciles = "reconcile" in inspect.signature(headway.tool).parameters  # An older release may be the one on trial.
lossy = headway.tool(name="lossy", **({"reconcile": find} if _reconciles else {}))(lose_the_answer)

if os.environ.get("CHAOS_SABOTAGE"):  # Breaks a promise on purpose: a write is begun again after a crash.
    from headway.policies.turn import effects

    effects.may_repeat = lambda _: True
