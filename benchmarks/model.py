"""The instant model that every measurement uses. The prompt says what it should do."""

from headway.testing import Request, Response, call, endless, reply, stall, throttled

_TIMED = {"talk": (10, 0.03), "slow": (2, 0.5), "minute": (57, 1)}  # Words, and seconds between events.


def answer(request: Request) -> Response:
    messages, results = request.user_messages, request.results
    prompt = messages[-1]
    if request.model == "throttled":
        return throttled(retry_after=3600)
    if "Summarise" in str(request.messages[0]["content"]):
        return reply("Many records were fetched.")
    if "loop" in messages:
        return call("lookup", n=-1)
    if "endless" in messages:
        return endless()
    if prompt == "block":
        return call("mark_blocked", reason="It needs a person.")
    if prompt == "sleep":
        return call("sleep")
    if prompt in _TIMED:
        return reply(" ".join(map(str, range(_TIMED[prompt][0]))), pause=_TIMED[prompt][1])
    if prompt == "stall":
        return stall()
    # From the last result, and not from their number, which compaction changes.
    done = int(results[-1].split()[1]) if results else 0
    return call("lookup", n=done + 1) if done < int(prompt.partition("=")[2]) else reply("Done.")
