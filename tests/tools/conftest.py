import pytest

from tests.tools.tenant_server import TenantServer


@pytest.fixture
def server():
    made = TenantServer()
    yield made
    made.stop()
