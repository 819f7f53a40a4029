import gc
import os
import shutil
import signal
import subprocess
import uuid
from contextlib import ExitStack
from functools import cache

import pytest
from hypothesis import settings

from tests.fixtures.open_turns import install
from tests.metrics import Metrics
from tests.rig import ROOT, Postgres, Site, TemporalServer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")


def pytest_configure():
    """A shell's background job ignores SIGINT, and so would the commands to which tests send Ctrl-C."""
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    """The tests import several large SDKs, whose objects the garbage collector would otherwise scan again and again."""
    gc.freeze()


@pytest.fixture(autouse=True)
def no_outside_settings(monkeypatch, tmp_path):
    """No test may reach a real provider, server or store, whatever the developer's environment holds."""
    for name in list(os.environ):
        if name.endswith("_API_KEY") or (name.startswith(("TEMPORAL_", "HEADWAY_")) and name != "HEADWAY_TEMPORAL_BIN"):
            monkeypatch.delenv(name)
    for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "AZURE_", "CLOUDSDK_", "GCE_"))]:
        monkeypatch.delenv(name)
    # No cloud library may find real credentials, or ask a metadata service.
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG", "CLOUDSDK_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / "no-credentials"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setenv("AZURE_TOKEN_CREDENTIALS", "EnvironmentCredential")
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(tmp_path / "no-temporal.toml"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def connect(headway_connect):
    return headway_connect


@pytest.fixture
def site(tmp_path, headway_server):
    """A project folder whose commands use the session's server, and so need `site.worker()`."""
    with Site(tmp_path, TEMPORAL_ADDRESS=headway_server, HEADWAY_TASK_QUEUE=uuid.uuid4().hex) as made:
        yield made


@pytest.fixture
def laptop(tmp_path):
    """A project folder whose commands use the embedded server."""
    with Site(tmp_path) as made:
        yield made


@pytest.fixture
def own_server(tmp_path):
    """Makes a project folder with a Temporal server of its own, which takes the given dynamic settings.

    Listings, rate limits and metrics cover a whole namespace, so a test of those cannot share the session's server.
    """
    with ExitStack() as stack:

        def make(*settings):
            metrics = Metrics()
            server = stack.enter_context(TemporalServer(tmp_path, settings=settings, options=metrics.server_options))
            site = stack.enter_context(Site(tmp_path, TEMPORAL_ADDRESS=server.address))
            site.metrics = metrics
            return site

        yield make


@pytest.fixture(scope="session")
def postgres():
    if not Postgres.programs():
        missing("PostgreSQL's server programs")
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def store_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'store.db'}"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture(scope="session")
def releases(tmp_path_factory):
    """Gives the environment in which commands run a released commit."""

    @cache
    def installed(commit):
        if subprocess.run(["git", "cat-file", "-e", commit], cwd=ROOT, capture_output=True).returncode:
            pytest.skip("needs the repository's history")
        shutil.which("uv") or missing("uv")
        return install(commit, tmp_path_factory.mktemp("release"))

    return installed


def missing(what):
    """CI installs everything, so there a skip would hide a broken set-up."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")
