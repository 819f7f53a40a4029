"""The connections to providers, against real sockets."""

import asyncio
import ipaddress
import socket
import ssl
import struct
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from headway._setup.providers import Provider
from headway.activities.model import connections, sockets

WHOLE = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok"


@asynccontextmanager
async def client_of(respond, tls=None):
    """Serves `respond`, and gives a client and the address."""

    async def serve(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        await respond(writer)
        writer.close()

    pool = connections.Connections()
    async with await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls) as server:
        url = f"http{'s' if tls else ''}://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with pool.to(Provider(base_url=url)) as client:
            yield client, url
        await pool.close()


async def answer(writer):
    writer.write(WHOLE)


def self_signed(path):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=test")
    now = datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(days=1), now + timedelta(days=1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(private + certificate.public_bytes(pem))
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(path)
    return context


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_a_connection_that_the_server_has_closed_is_not_used_again(scheme, tmp_path, monkeypatch):
    tls = self_signed(tmp_path / "pem") if scheme == "https" else None
    monkeypatch.setattr(connections, "_tls", lambda: ssl.create_default_context(cafile=tls and tmp_path / "pem"))
    async with client_of(answer, tls) as (client, url):
        for _ in range(2):
            response = await client.post(url)
            assert response.text == "ok" and isinstance(response.extensions["network_stream"], sockets._Stream)
            await asyncio.sleep(0.2)


async def test_a_certificate_that_no_one_vouches_for_is_refused(tmp_path):
    async with client_of(answer, self_signed(tmp_path / "pem")) as (client, url):
        with pytest.raises(httpx.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
            await client.post(url)


async def test_what_came_before_a_reset_is_read_and_the_cut_is_noticed():
    async def reset(writer):
        writer.write(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n")
        await asyncio.sleep(0.1)
        writer.write(b"4\r\nhalf\r\n")
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    async with client_of(reset) as (client, url), client.stream("POST", url) as response:
        await asyncio.sleep(0.5)
        chunks = response.aiter_bytes()
        assert await anext(chunks) == b"half"
        with pytest.raises(httpx.TransportError):
            await anext(chunks)
