"""Signing in to each cloud, with dummy credentials and token services on loopback."""

import hashlib
import hmac
import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

import azure.identity
import pytest
from azure.core.credentials import AccessToken
from azure.core.exceptions import ClientAuthenticationError
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from pydantic_core import to_json

from headway.testing import call, error
from tests.rig import account, agent, histories

AWS_SECRET = "dummy/secret+of+the+tests"
ARN = "arn:aws:bedrock:eu-west-1:1:inference-profile/eu.anthropic.claude-sonnet-5-5"


def look():
    return "Saw it."


def signing_in(cloud, **provider):
    return {"providers": {"a": {"auth": cloud, **provider}}}


def is_signed(request, secret, region):
    """Checks Signature Version 4 by AWS's description of it, without botocore."""
    found = re.fullmatch(
        r"AWS4-HMAC-SHA256 Credential=\w+/(\S+), SignedHeaders=(\S+), Signature=(\w+)", request.headers["authorization"]
    )
    scope, names, signature = found.groups()
    moment = request.headers["x-amz-date"]
    body = to_json(request.body)
    assert len(body) == int(request.headers["content-length"])
    headers = "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";"))
    canonical = "\n".join(["POST", quote(request.path), "", headers, names, hashlib.sha256(body).hexdigest()])
    to_sign = "\n".join(["AWS4-HMAC-SHA256", moment, scope, hashlib.sha256(canonical.encode()).hexdigest()])
    key = f"AWS4{secret}".encode()
    for part in (moment[:8], region, "bedrock", "aws4_request", to_sign):
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex() == signature and {"host", "x-amz-date"} <= set(names.split(";"))


async def everything_kept(client, turn, tmp_path, caplog):
    stored = b"".join(path.read_bytes() for path in tmp_path.glob(".headway/store.db*"))
    recorded = b"".join(
        event.SerializeToString() for history in await histories(client, turn.turn_id) for event in history.events
    )
    assert stored and recorded
    return (stored + recorded).decode(errors="replace") + caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(("dialect", "model"), [("converse", ARN), ("converse", "nova:0"), ("anthropic", "claude")])
async def test_aws_requests_are_signed(scripted, connect, monkeypatch, tmp_path, caplog, dialect, model):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "AKIDEXAMPLE")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", AWS_SECRET)
    monkeypatch.setenv("AWS_SESSION_TOKEN", "dummy-session-token")
    a = scripted(error(500, "It broke for dummy-session-token."), call("look"), "Done.", dialect=dialect)
    async with connect(agent(look, models=[f"a/{model}"]), a=a, config=signing_in("aws", region="eu-west-1")) as client:
        turn = await client.run("default", "Café?")
        kept = await everything_kept(client, turn, tmp_path, caplog)
    assert turn.output == "Done." and "dummy-session-token" not in kept and AWS_SECRET not in kept
    for request in a.requests:
        assert is_signed(request, AWS_SECRET, "eu-west-1") and not is_signed(request, "another", "eu-west-1")
        assert request.headers["x-amz-security-token"] == "dummy-session-token" and request.model == model


class GoogleTokens(ThreadingHTTPServer):
    issued = 0
    seconds = 3600
    page = None

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server = self.server
            self.rfile.read(int(self.headers["content-length"]))
            server.issued += 1
            token = {"access_token": f"dummy-token-{server.issued}", "expires_in": server.seconds}
            self.send_response_only(200)
            self.end_headers()
            self.wfile.write(server.page or json.dumps(token).encode())


@pytest.fixture
def google(tmp_path, monkeypatch):
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    with GoogleTokens(("127.0.0.1", 0), GoogleTokens.Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        described = {
            "type": "service_account",
            "project_id": "p",
            "client_email": "tests@example.invalid",
            "private_key": key.decode(),
            "token_uri": f"http://127.0.0.1:{server.server_port}/token",
        }
        (tmp_path / "account.json").write_text(json.dumps(described))
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "account.json"))
        yield server
        server.shutdown()


@pytest.fixture
def entra(monkeypatch):
    class Entra:
        issued = 0
        seconds = 3600
        refusal = None

        def get_token(self, scope):
            assert scope == "https://cognitiveservices.azure.com/.default"
            if self.refusal:
                raise ClientAuthenticationError(str(self.refusal))
            self.issued += 1
            return AccessToken(f"dummy-token-{self.issued}", int(time.time() + self.seconds))

    service = Entra()
    monkeypatch.setattr(azure.identity, "DefaultAzureCredential", lambda: service)
    return service


@pytest.fixture(params=["google", "azure"])
def tokens(request):
    service = request.getfixturevalue("entra" if request.param == "azure" else "google")
    service.config = signing_in(request.param)
    return service


def tokens_sent(provider):
    return [int(request.headers["authorization"].removeprefix("Bearer dummy-token-")) for request in provider.requests]


@pytest.mark.parametrize(("seconds", "expected"), [(3600, [1, 1, 1]), (5, [1, 2, 3])])
@pytest.mark.slow
async def test_a_token_is_renewed_only_near_its_end(scripted, connect, tokens, tmp_path, caplog, seconds, expected):
    tokens.seconds = seconds
    a = scripted(error(500, "It broke for dummy-token-1."), call("look"), "Done.")
    async with connect(agent(look), a=a, config=tokens.config) as client:
        turn = await client.run("default", "Go")
        assert "dummy-token" not in await everything_kept(client, turn, tmp_path, caplog)
    assert turn.output == "Done." and tokens_sent(a) == expected


@pytest.mark.slow
async def test_new_tokens_share_one_breaker(scripted, connect, tokens):
    tokens.seconds = 5
    a = scripted(error(500, "It broke."))
    config = tokens.config | {"breaker": {"failures": 3, "probe_seconds": 60}}
    async with connect(agent(models=["a/m", "b/m"]), a=a, b=scripted(), config=config) as client:
        for _ in range(6):
            assert (await client.run("default", "Go")).output == "ok"
    assert len(set(tokens_sent(a))) == len(a.requests) < 10


@pytest.mark.parametrize(
    ("then", "status"), [("Done.", "COMPLETED"), (error(401, "The token has expired."), "BLOCKED")]
)
@pytest.mark.slow
async def test_a_token_that_is_refused_early_is_replaced_once(scripted, connect, tokens, then, status):
    a = scripted(call("look"), error(401, "The token has expired."), then)
    async with connect(agent(look), a=a, config=tokens.config) as client:
        assert (await client.run("default", "Go")).status == status
    assert tokens_sent(a) == [1, 1, 2]


@pytest.mark.parametrize(
    ("cloud", "how"), [("aws", "aws sso login"), ("google", "gcloud auth application-default"), ("azure", "az login")]
)
async def test_missing_credentials_say_how_to_get_them(scripted, connect, entra, cloud, how):
    entra.refusal = "No credential in the chain gave a token."
    a = scripted()
    async with connect(agent(), a=a, config=signing_in(cloud)) as client:
        turn = await client.run("default", "Go")
        row = (await account(client, turn)).requests[0]
    assert turn.status == "BLOCKED" and how in turn.stop.model_dump_json() and row.error_class == "auth"
    assert not a.requests


@pytest.mark.slow
@pytest.mark.parametrize("page", [None, b"<html>A proxy</html>"])
async def test_a_sign_in_service_that_is_down_is_a_passing_fault(scripted, connect, google, page):
    google.page = page
    if not page:
        google.shutdown()
        google.server_close()
    async with connect(agent(models=["a/m", "b/m"]), a=scripted(), b=scripted(), config=signing_in("google")) as client:
        turn = await client.run("default", "Go")
        assert (await account(client, turn)).requests[0].error_class == "transient" and turn.output == "ok"


@pytest.mark.parametrize(
    ("model", "path"),
    [
        ("gemini-3.8-flash", "/publishers/google/models/gemini-3.8-flash:streamGenerateContent?alt=sse"),
        ("claude-sonnet-5-5", "/publishers/anthropic/models/claude-sonnet-5-5:streamRawPredict"),
    ],
)
async def test_a_turn_on_vertex(scripted, connect, google, model, path):
    a = scripted(call("look"), "Done.")
    config = {"providers": {"vertex": {"base_url": f"{a.url}/projects/p/locations/global"}}}
    async with connect(agent(look, models=[f"vertex/{model}"]), config=config) as client:
        assert (await client.run("default", "Go")).output == "Done."
    assert a.requests[1].path == f"/v1/projects/p/locations/global{path}" and tokens_sent(a) == [1, 1]
    assert "model" not in a.requests[1].body
