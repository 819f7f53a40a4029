"""The tools that the chaos workers serve. Each run is written to the ledger before anything else."""

import os
import time

import headway


def act(call: headway.Call, what: str, seconds: float = 0, fatal: bool = False) -> str:
    with (call.workspace / "ledger").open("a") as ledger:
        print(what, call.key, file=ledger)
    if fatal:
        os.kill(os.getpid(), 9)
    time.sleep(seconds)
    return f"did {what}"


read, poll, idempotent, write = (headway.tool(name=e, effect=e)(act) for e in ("read", "poll", "idempotent", "write"))
approved = headway.tool(name="approved", approval="always")(act)

if os.environ.get("CHAOS_SABOTAGE"):  # Breaks a promise on purpose: a write is begun again after a crash.
    from headway.policies.turn import effects

    effects.starts_allowed = lambda _: effects.MAX_STARTS
