from contextlib import ExitStack

import pytest

from tests.promises.metrics import Metrics
from tests.rig import Site, TemporalServer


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
