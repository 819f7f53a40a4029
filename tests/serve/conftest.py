import uuid

import pytest

from headway.serve import User
from tests.rig import agent
from tests.serve import serving


@pytest.fixture(autouse=True)
def users(monkeypatch):
    """Tests share a Temporal server, where the same user and message id would name the same workflow."""
    suffix = uuid.uuid4().hex[:8]
    for name, user in serving.USERS.items():
        monkeypatch.setitem(serving.USERS, name, User(**{**vars(user), "id": f"{name}-{suffix}"}))
    return serving.USERS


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
