"""Where each predefined provider's models are asked, and what a model's settings become in each dialect."""

import json

import pytest

from headway._setup.config import Config
from headway._types.completion import Tokens
from headway._types.prompt import Exchange, Prompt, ToolOutput, UserText
from headway._types.records import Reply, ToolCall
from headway.activities.model.cost import cost_usd
from headway.activities.model.dialects import dialect_of
from headway.testing import call, error, raw
from tests.activities.model import judges
from tests.activities.model.test_cloud_dialects import chunks
from tests.rig import account, agent

MANTLE = "https://bedrock-mantle.eu-west-1.api.aws"
RUNTIME = "https://bedrock-runtime.eu-west-1.amazonaws.com/model"
VERTEX = "https://aiplatform.googleapis.com/{}/projects/p/locations/global"


@pytest.mark.parametrize(
    ("model", "url", "auth"),
    [
        ("bedrock/anthropic.claude-sonnet-5-5", f"{MANTLE}/anthropic/v1/messages", "aws"),
        ("bedrock/openai.gpt-5.5", f"{MANTLE}/openai/v1/responses", "aws"),
        ("bedrock/xai.grok-4.3", f"{MANTLE}/openai/v1/chat/completions", "aws"),
        ("bedrock/openai.gpt-oss-120b", f"{MANTLE}/v1/chat/completions", "aws"),
        ("bedrock/eu.anthropic.claude-sonnet-5-5", f"{RUNTIME}/eu.anthropic.claude-sonnet-5-5/converse-stream", "aws"),
        ("bedrock/amazon.nova-pro-v1:0", f"{RUNTIME}/amazon.nova-pro-v1%3A0/converse-stream", "aws"),
        (
            "vertex/gemini-3.8-flash",
            VERTEX.format("v1beta1") + "/publishers/google/models/gemini-3.8-flash:streamGenerateContent?alt=sse",
            "google",
        ),
        (
            "vertex/claude-haiku-4-5@20251001",
            VERTEX.format("v1") + "/publishers/anthropic/models/claude-haiku-4-5@20251001:streamRawPredict",
            "google",
        ),
        ("vertex/meta/llama-4", VERTEX.format("v1beta1") + "/endpoints/openapi/chat/completions", "google"),
        ("gemini/gemini-3.8-flash", "https://generativelanguage.googleapis.com/v1beta/openai/chat/completions", None),
    ],
)
def test_a_predefined_provider_needs_no_settings(monkeypatch, model, url, auth):
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "p")
    endpoint = Config().endpoint(model)
    assert (dialect_of(endpoint).url(endpoint), endpoint.auth) == (url, auth)


def test_vertex_with_no_project_names_the_variable():
    assert Config().endpoint("vertex/gemini-3.8-flash").key_problem == "GOOGLE_CLOUD_PROJECT is not set"


@pytest.mark.parametrize("key", ["dummy-bedrock-key", ""])
async def test_a_gateway_for_bedrock_gets_the_key_or_a_warning(scripted, connect, monkeypatch, caplog, key):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", key)
    a = scripted()
    async with connect(agent(models=["bedrock/m"]), config={"providers": {"bedrock": {"base_url": a.url}}}) as client:
        await client.run("default", "Go")
    assert a.requests[0].headers.get("authorization") == (f"Bearer {key}" if key else None)
    assert ("is sent no key" in caplog.text) == (not key)


@pytest.mark.parametrize(
    ("host", "dialect"),
    [("eu.api.openai.com", "responses"), ("gateway.example", "openai"), ("api.openai.com.example", "openai")],
)
def test_openai_speaks_responses_at_its_own_hosts(host, dialect):
    assert Config(providers={"openai": {"base_url": f"https://{host}/v1"}}).endpoint("openai/gpt-6").dialect == dialect


async def test_a_refusal_of_chat_completions_says_to_set_the_dialect(scripted, connect):
    a = scripted(error(400, "Function tools are not supported in /v1/chat/completions. Use /v1/responses instead."))
    async with connect(agent(), a=a) as client:
        assert (
            'set dialect = "responses"' in (await account(client, await client.run("default", "Go"))).requests[0].error
        )


@pytest.mark.parametrize(
    ("table", "seconds"),
    [({}, 900), ({"base_url": "http://gpu-box:11434/v1"}, 900), ({"idle_seconds": 120}, 120)],
)
def test_a_local_server_may_be_silent_for_longer(table, seconds):
    config = Config(providers={"ollama": table})
    assert (config.endpoint("ollama/m").idle_seconds, config.endpoint("groq/m").idle_seconds) == (seconds, 120)


def endpoint_for(dialect, model, **table):
    providers = {"p": {"base_url": "http://127.0.0.1:1", "dialect": dialect}}
    return Config(providers=providers, models={f"p/{model}": table}).endpoint(f"p/{model}")


@pytest.mark.parametrize(
    ("dialect", "model", "effort", "expected"),
    [
        ("openai", "gpt-5", "low", '"reasoning_effort": "low"'),
        ("responses", "gpt-5.5", "none", '"reasoning": {"effort": "none"}'),
        ("responses", "gpt-5", "none", '"reasoning": {"effort": "minimal"}'),
        ("responses", "gpt-6-astra", "none", '"reasoning": {"effort": "low"}'),
        ("openai", "gemini-3.8-flash", "none", '"reasoning_effort": "low"'),
        ("converse", "openai.gpt-oss-120b-1:0", "none", '"reasoning_effort": "low"'),
        ("anthropic", "claude-sonnet-5-5", "high", '{"type": "adaptive"}, "output_config": {"effort": "high"}'),
        ("anthropic", "claude-haiku-4-5", "medium", '"thinking": {"type": "enabled", "budget_tokens": 8192}'),
        ("anthropic", "claude-haiku-4-5", "none", '"thinking": {"type": "disabled"}'),
        ("gemini", "gemini-3.8-flash", "low", '"thinkingLevel": "LOW"'),
        ("gemini", "gemini-2.5-flash", "none", '"thinkingBudget": 0'),
        ("gemini", "gemini-2.5-pro", "none", '"thinkingBudget": 128'),
        (
            "converse",
            "us.anthropic.claude-sonnet-5-5",
            "low",
            '"additionalModelRequestFields": {"thinking": {"type": "ad',
        ),
        ("converse", "us.amazon.nova-2-lite-v1:0", "low", '"maxReasoningEffort": "low"'),
    ],
)
def test_one_reasoning_effort_takes_each_dialects_form(dialect, model, effort, expected):
    prompt = Prompt("", (UserText("Go"),), (), 64_000)
    endpoint = endpoint_for(dialect, model, reasoning_effort=effort)
    body = dialect_of(endpoint).render(prompt, endpoint).body
    assert expected in json.dumps(body)
    assert expected not in json.dumps(dialect_of(endpoint).render(prompt, endpoint_for(dialect, model)).body)
    if check := {"gemini": judges.check_gemini, "converse": judges.check_converse}.get(dialect):
        check(body)


@pytest.mark.parametrize("model", ["gemini-3.8-flash", "google/gemini-3.8-flash"])
def test_gemini_gets_a_stand_in_signature_under_any_name(model):
    foreign = Reply(step=1, model="x/y", calls=(ToolCall(id="c", name="look", written={}, arguments={}),))
    prompt = Prompt("", (UserText("Go"), Exchange(foreign, (ToolOutput("Saw it.", False),))))
    endpoint = endpoint_for("openai", model)
    assert "skip_thought_signature_validator" in json.dumps(dialect_of(endpoint).render(prompt, endpoint).body)


def test_deepseek_flash_takes_pictures():
    assert [Config().endpoint(f"deepseek/deepseek-{name}").accepts for name in ("flash", "pro")] == [{"image"}, set()]


@pytest.mark.parametrize(
    ("dialect", "model", "cache", "cost"), [("responses", "gpt-6", None, 1.25), ("anthropic", "claude", "1h", 2)]
)
def test_a_write_to_the_cache_costs_more_than_input(dialect, model, cache, cost):
    endpoint = endpoint_for(dialect, model, cache=cache, price={"input": 1, "output": 0})
    assert cost_usd(endpoint, Tokens(1_000_000, 0, 0, 1_000_000)) == cost


def look():
    return "Saw it."


@pytest.mark.parametrize(
    ("dialect", "tool", "name"),
    [
        ("openai", {"type": "browser_search"}, "browser_search"),
        ("responses", {"type": "web_search"}, "web_search"),
        ("anthropic", {"type": "web_search_20250305", "name": "web_search"}, "web_search"),
        ("gemini", {"googleSearch": {}}, "googleSearch"),
        ("converse", {"systemTool": {"name": "nova_grounding"}}, "nova_grounding"),
    ],
)
async def test_the_providers_tools_are_offered_beside_the_agents(scripted, connect, dialect, tool, name):
    a = scripted(dialect=dialect)
    async with connect(agent(look), a=a, config={"models": {"a/m": {"settings": {"tools": [tool]}}}}) as client:
        assert (await client.run("default", "Go")).output == "ok"
    assert a.requests[0].tools == ["look", name]
    judges.check(a.requests[0])


@pytest.mark.parametrize("tools", ["web_search", ["web_search"], {"type": "web_search"}])
def test_tools_that_are_no_list_of_tables_are_refused(tools):
    with pytest.raises(ValueError, match="must be a list of tables"):
        endpoint_for("openai", "m", settings={"tools": tools})


async def test_a_providers_tool_that_takes_the_name_of_the_agents_gets_a_warning(scripted, connect, caplog):
    a = scripted(dialect="anthropic")
    settings = {"tools": [{"type": "look_20250305", "name": "look"}]}
    async with connect(agent(look), a=a, config={"models": {"a/m": {"settings": settings}}}) as client:
        await client.run("default", "Go")
    assert a.requests[0].body["tools"] == settings["tools"] and "in place of the agent's tool" in caplog.text


@pytest.mark.parametrize("dialect", ["openai", "responses"])
async def test_openai_takes_a_tool_with_a_tuple(scripted, connect, dialect):
    def draw(line: tuple[tuple[int, int], str]):
        return repr(line)

    a = scripted(call("draw", line=[[1, 2], "red"]), "Done.", dialect=dialect)
    async with connect(agent(draw, models=["openai/gpt-5"]), openai=a) as client:
        assert (await client.run("default", "Go")).output == "Done."
    assert a.requests[1].results == ["((1, 2), 'red')"] and json.dumps(a.requests[0].body).count('"items": {}') == 2


PAGE = {"url": "https://example.com/a", "title": "A page"}
CLAUDES_SEARCH = [
    {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "q"}},
    {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [{**PAGE, "encrypted_content": "xyz"}]},
    {
        "type": "text",
        "text": "Found.",
        "citations": [{"type": "web_search_result_location", **PAGE, "cited_text": "t"}],
    },
]
OPENAIS_SEARCH = [
    {"type": "web_search_call", "id": "ws_1", "status": "completed", "action": {"type": "search", "query": "q"}},
    {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": "Found.", "annotations": [{"type": "url_citation", **PAGE}]}],
    },
]
GOOGLES_SEARCH = [{"toolCall": {"id": "s", "toolType": "GOOGLE_SEARCH_WEB"}}, {"text": "Found."}]
GROUNDING = {"webSearchQueries": ["q"], "groundingChunks": [{"web": {"uri": PAGE["url"], "title": PAGE["title"]}}]}
USAGE = {"input_tokens": 10, "output_tokens": 5}
SEARCHED = {
    "anthropic": chunks(
        {"type": "message_start", "message": {"usage": {**USAGE, "server_tool_use": {"web_search_requests": 1}}}},
        *(
            event
            for index, block in enumerate(CLAUDES_SEARCH)
            for event in (
                {"type": "content_block_start", "index": index, "content_block": block},
                {"type": "content_block_stop", "index": index},
            )
        ),
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
        {"type": "message_stop"},
    ),
    "responses": chunks({"type": "response.completed", "response": {"output": OPENAIS_SEARCH, "usage": USAGE}}),
    "gemini": chunks(
        {
            "candidates": [
                {"content": {"parts": GOOGLES_SEARCH}, "groundingMetadata": GROUNDING, "finishReason": "STOP"}
            ],
            "usageMetadata": {"promptTokenCount": 10},
        }
    ),
}


@pytest.mark.parametrize(
    ("dialect", "blocks"), [("anthropic", CLAUDES_SEARCH), ("responses", OPENAIS_SEARCH), ("gemini", GOOGLES_SEARCH)]
)
async def test_a_search_is_cited_charged_and_sent_back_whole(scripted, connect, dialect, blocks):
    a = scripted(raw(SEARCHED[dialect]), "Done.", dialect=dialect)
    config = {"models": {"a/m": {"price": {"input": 0, "output": 0, "web_search": 10}}}}
    async with connect(agent(), a=a, config=config) as client:
        turn = await client.start("default", "Search", conversation="c")
        (row,) = [event.data async for event in turn.events() if event.kind == "response"]
        assert (await turn.wait()).usage.cost_usd == pytest.approx(0.01)
        await client.run("default", "Thanks", conversation="c")
    assert [(each["url"], each["title"]) for each in row["citations"]] == [tuple(PAGE.values())]
    sent = a.requests[1].messages[1:-1]
    assert (sent if dialect == "responses" else sent[0].get("content") or sent[0]["parts"]) == blocks
