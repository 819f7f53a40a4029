"""A tool whose result comes from outside, and a model that starts it and then reports on it."""

import headway
from headway.testing import call
from tests.rig import eventually


class Jobs:
    """Keeps the tokens that its tool hands out."""

    def __init__(self, timeout=7200, client=False, **options):
        self.tokens = []

        @headway.tool(**options)
        def run_ci(call: headway.Call, pipeline: str = "main") -> headway.Deferred:
            self.tokens.append(call.token)
            return headway.Deferred("CI has started.", timeout=timeout, client=client)

        self.tool = run_ci

    @property
    def token(self):
        (token,) = self.tokens
        return token


def starts(tool="run_ci", **arguments):
    """A model that makes one call, and from then on answers with the last result that it has."""
    return lambda request: request.results[-1] if request.results else call(tool, **arguments)


async def later_turn(client, conversation="c", number=1):
    """The handle of a turn that a result or a wake-up has started, counted from 1."""

    async def started():
        turns = await client._connection.store.turns_of(conversation)
        return [turn for turn, _ in turns if turn.message_id.startswith("result-")][number - 1 :]

    return client.turn((await eventually(started))[0].turn_id)


async def times_said(client, text, conversation="c"):
    return sum(message["content"] == text for message in await client.messages(conversation))
