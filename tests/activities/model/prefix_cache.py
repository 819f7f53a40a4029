"""A model of providers' prompt caches, and a long turn to run against it."""

import base64
import hashlib
import io
import json
import re
from dataclasses import replace

from PIL import Image

import headway
from headway.testing import Response, ScriptedProvider, call, reply
from tests.rig import account

MODELS = {
    "openai": "gpt-5",
    "responses": "gpt-5",
    "anthropic": "claude-sonnet-5-5",
    "gemini": "gemini-3.8-flash",
    "converse": "global.anthropic.claude-sonnet-5-5",
}
STEPS = 100
APPROVAL_STEP = 40
APPROVAL_SECONDS = 20 * 60
_LEAST_TOKENS = 1024
_LOOKS_BACK_BLOCKS = 20
_PICTURE_TOKENS = 1365
_PICTURE = re.compile(base64.b64encode(b"\x89PNG\r\n").decode() + r"[\w+/=]+")
_OPENING_FIELDS = ("tools", "toolConfig", "system", "systemInstruction", "instructions")


class PrefixCache:
    """Claude keeps a prefix only where it is marked, and looks back 20 blocks from a mark. Others keep any prefix."""

    def __init__(self):
        self.now = 0  # The caller moves this clock.
        self._expiries = {}

    def usage(self, request):
        """Gives a request's tokens, and how many of them were cached."""
        running = hashlib.sha256(request.model.encode())
        ends = []
        marks = {}
        tokens = 0
        for block, mark in _blocks(request):
            if block is not None:
                text, pictures = _PICTURE.subn("", json.dumps(block))
                running.update(json.dumps(block).encode())
                tokens += len(text) // 4 + pictures * _PICTURE_TOKENS
                ends.append((running.hexdigest(), tokens))
            if mark:
                marks[len(ends) - 1] = 3600 if mark.get("ttl") == "1h" else 300
        if "claude" not in request.model:
            marks = dict.fromkeys(range(len(ends)), 86400 if "prompt_cache_retention" in request.body else 300)
        looked_at = (end for at in marks for end in ends[max(at - _LOOKS_BACK_BLOCKS, 0) : at + 1])
        cached = max((size for key, size in looked_at if self._expiries.get(key, -1) >= self.now), default=0)
        for at, seconds in marks.items():
            key, size = ends[at]
            if size >= _LEAST_TOKENS:
                self._expiries[key] = self.now + seconds
        return tokens, cached


def _blocks(request):
    """Gives each block without its mark, and the mark. A mark of Converse's is a block of its own."""
    opening = [request.body[name] for name in _OPENING_FIELDS if name in request.body]
    for part in [*opening, *request.messages]:
        content = part.get("content") or part.get("parts") if isinstance(part, dict) else part
        if isinstance(part, dict):
            yield {name: value for name, value in part.items() if name not in ("content", "parts")}, None
        for block in content if isinstance(content, list) else [{"type": "text", "text": content}]:
            if "cachePoint" in block:
                yield None, block["cachePoint"]
            else:
                yield (
                    {name: value for name, value in block.items() if name != "cache_control"},
                    block.get("cache_control"),
                )


@headway.tool(effect="read")
def screenshot(step: int):
    """Show the screen, and the text on it."""
    picture = io.BytesIO()
    Image.new("L", (1280, 800), step).save(picture, "PNG")
    return [
        f"Screen {step}. " + " ".join(f"row {step * 1000 + row}" for row in range(240)),
        headway.File(picture.getvalue()),
    ]


@headway.tool(effect="write", approval="always")
def submit(step: int):
    """Submit the form."""
    return f"Submitted at step {step}."


async def long_turn(connect, dialect, **table):
    """Gives the turn's account. Each step takes ten seconds on the cache's clock, and a person takes twenty minutes."""
    cache = PrefixCache()
    steps = iter(range(1, STEPS + 1))

    def answer(request):
        cache.now += 10
        tokens, cached = cache.usage(request)
        if "screenshot" not in request.tools:
            response = reply("The agent has looked at many screens.")
        elif (step := next(steps)) == STEPS:
            response = reply("Done.")
        else:
            asked = call("submit" if step == APPROVAL_STEP else "screenshot", step=step)
            response = Response(reasoning=f"Now for screen {step}.", calls=asked.calls)
        return replace(response, input_tokens=tokens, cached_tokens=cached)

    name = f"a/{MODELS[dialect]}"
    instructions = " ".join(f"Rule {number}: fill in field {number} with care." for number in range(200))
    limits = {"max_steps": STEPS + 1, "context_tokens": 80_000, "max_total_tokens": None}
    agent = headway.Agent(models=[name], tools=[screenshot, submit], instructions=instructions, limits=limits)
    with ScriptedProvider(answer, dialect=dialect, keep=1) as provider:
        async with connect(agent, a=provider, config={"models": {name: table}}) as client:
            turn = await client.start("default", "Fill in the form.")
            assert (await turn.wait()).status == "AWAITING_APPROVAL"
            cache.now += APPROVAL_SECONDS
            await turn.approve()
            assert (await turn.wait()).output == "Done."
            return await account(client, turn)


def share_cached(account):
    return account.usage.cached_tokens / account.usage.input_tokens
