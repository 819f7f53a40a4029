import pytest

from tests.activities.tools.tenant_server import TenantServer


@pytest.fixture
def server():
    made = TenantServer()
    yield made
    made.stop()
