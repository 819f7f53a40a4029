"""The application's own functions can read the conversation, as its hooks have passed it."""

import headway
from headway.testing import call
from tests.rig import agent


class Masking(headway.Hooks):
    def on_message(self, run, text):
        return text.replace("4242", "****")


async def test_instructions_and_tools_read_what_was_said(scripted, connect):
    seen = []

    async def instructions(run):
        return f"You were told {[message['content'] for message in await run.messages()]}."

    async def look(call: headway.Call):
        seen.extend([call.run.agent, call.run.labels, *(message["role"] for message in await call.run.messages())])

    a = scripted("Hello.", call("look"), "Done.")
    async with connect(agent(look, instructions=instructions, hooks=[Masking]), a=a) as client:
        await client.run("default", "Hi", conversation="c")
        await client.run("default", "Card 4242", conversation="c", labels={"plan": "free"})
    assert a.requests[1].messages[0]["content"] == "You were told ['Hi', 'Hello.', 'Card ****']."
    assert seen == ["default", {"plan": "free"}, "user", "assistant", "user", "assistant"]
