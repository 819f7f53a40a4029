import shutil
import uuid

import pytest
from playwright.async_api import async_playwright, expect

from headway.serve import User
from tests.conftest import missing
from tests.rig import agent
from tests.serve import serving
from tests.workflows.test_visibility import QUIET


@pytest.fixture(autouse=True)
def users(monkeypatch):
    """Tests share a Temporal server, where the same user and message id would name the same workflow."""
    suffix = uuid.uuid4().hex[:8]
    for name, user in serving.USERS.items():
        monkeypatch.setitem(serving.USERS, name, User(**{**vars(user), "id": f"{name}-{suffix}"}))
    return serving.USERS


@pytest.fixture
async def browser():
    """A browser context. A script's error, or a request to another machine, fails the test."""
    chromium = shutil.which("chromium") or missing("Chromium")
    problems = []
    async with async_playwright() as playwright:
        expect.set_options(timeout=40_000)
        launched = await playwright.chromium.launch(executable_path=chromium, args=QUIET)
        context = await launched.new_context(viewport={"width": 1000, "height": 700})
        context.on("weberror", lambda error: problems.append(error.error))
        context.on("request", lambda request: "//127.0.0.1:" in request.url or problems.append(request.url))
        yield context
        await launched.close()
    assert problems == []


@pytest.fixture
def shop():
    return serving.Shop()


@pytest.fixture
def serve(connect, scripted, shop):
    """Serves the shop's agent, or with `script` the same tools under another model."""

    def serve(*script, tools=None, fields=None, others=(), **options):
        serve.model = scripted(*(script or [shop.model]))
        served = agent(*(shop.tools if tools is None else tools), **(fields or {}))
        return serving.serving(connect(served, *others, a=serve.model), **options)

    return serve
