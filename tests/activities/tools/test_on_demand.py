"""Tools on demand cost a request almost nothing until they are found, and stay once they are."""

import json
from itertools import product

import pytest

import headway
from headway._types.settings import ToolSpec
from headway.policies.context import on_demand
from headway.testing import call, calls
from tests.activities.tools.test_mcp import Checking
from tests.rig import agent

VERBS = ["create", "delete", "list", "update", "export"]
AREAS = ["sales", "billing", "stock", "staff", "fleet", "legal", "cloud", "audit", "travel", "press"]
THINGS = ["report", "invoice", "ticket", "contact", "order", "policy", "budget", "review", "asset", "event"]
NOUNS = [f"{area}_{thing}" for area, thing in product(AREAS, THINGS)]
SCHEMA = {"type": "object", "properties": {"id": {"type": "integer", "description": "Which one. " * 10}}}


def tool_named(name, **options):
    description = f"{name.replace('_', ' ').capitalize()} in the company's systems."
    return headway.Tool.from_schema(name, description, SCHEMA, lambda id=0: f"{name} {id}", **options)


CATALOGUE = [tool_named(f"{verb}_{noun}") for verb, noun in product(VERBS, NOUNS)]
REAL = {
    "closeIssue": "Closes a Jira issue.",
    "create_issue": "Open a new issue in a project.",
    "search": "Full-text search of the wiki.",
    "getHTTPStatus": "Check whether a site responds.",
    "list_deployments": "Show the deployments in a Kubernetes namespace.",
    "restart_deployment": "Roll the pods of a deployment.",
    "refund": "Give a customer their money back for an order.",
    "list_policies": "",
    "ship": "",
    "cancel_order": "",
    "t9": "查询天气预报",
}


def find(query):
    return call("find_tools", query=query)


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("closing issues", "closeIssue"),
        ("open a new Jira ticket in the project", "create_issue"),
        ("http status", "getHTTPStatus"),
        ("RESTART the pods", "restart_deployment"),
        ("money back", "refund"),
        ("search", "search"),
        ("policy", "list_policies"),
        ("shipping", "ship"),
        ("a cancellation", "cancel_order"),
        ("天气", "t9"),
        ("use list_deployments on my deployment's pods", "list_deployments"),
    ],
)
def test_the_best_match_comes_first(query, best):
    tools = [ToolSpec(name=name, description=text, parameters={}) for name, text in REAL.items()]
    assert on_demand.ranked(query, tools)[0].name == best
    assert not any(on_demand.ranked(nothing, tools) for nothing in ("", "the", "zebra", "(*["))


@pytest.mark.slow
async def test_500_tools_add_under_2_kb_and_the_offer_changes_only_with_a_new_find(scripted, connect):
    bare = scripted("Done.")
    async with connect(agent("read_file"), a=bare) as client:
        await client.run("default", "Go")
    script = [call("delete_fleet_order", id=1), find("delete an order of the fleet"), call("delete_fleet_order", id=7)]
    a = scripted(
        *script, find("delete_fleet_order"), find("list_legal_event, list_press_event"), find("zebra"), "Done."
    )
    async with connect(agent("read_file", on_demand_tools=CATALOGUE), a=a) as client:
        first = await client.run("default", "Go")
        await client.run("default", "More", conversation=first.conversation_id)
        await client.run("default", "Another conversation")
    assert len(json.dumps(a.requests[0].body)) - len(json.dumps(bare.requests[0].body)) <= 2000
    offers = [request.tools for request in a.requests]
    assert offers[0] == offers[1] == offers[-1] == ["read_file", "find_tools"]
    assert offers[2] == offers[3] == offers[4] and "delete_fleet_order" in offers[2] and len(offers[2]) <= 7
    assert offers[5] == offers[6] == offers[7] == [*offers[4], "list_press_event", "list_legal_event"]
    results = a.requests[6].results
    assert "find_tools first" in results[0] and results[2] == "delete_fleet_order 7" and "No matching" in results[5]


@pytest.mark.slow
@pytest.mark.parametrize("hooks", [[], [Checking]], ids=["plain", "hooked"])
async def test_a_found_tool_outlasts_compactions_and_a_restart_and_keeps_its_contract(scripted, connect, hooks):
    tools = [tool_named("pay_invoice", approval="always"), *CATALOGUE[:20]]
    defined = agent(on_demand_tools=tools, hooks=hooks, limits={"keep_recent": 0})
    a = scripted(find("pay"), "Found. " * 500)
    async with connect(defined, a=a) as client:
        for message in ("Go", "And?"):
            await client.run("default", message, conversation="c")
            assert (await client.compact("default", "c")).usage.compactions == 1
    a.play(call("pay_invoice", id=1), "Paid.")
    async with connect(defined, a=a) as client:
        turn = await client.start("default", "Pay", conversation="c")
        assert (await turn.wait()).status == "AWAITING_APPROVAL"
        assert "pay_invoice" in a.requests[-1].tools and not a.requests[-1].results
        await turn.approve(arguments={"id": 2})
        assert (await turn.wait()).output == "Paid." and a.requests[-1].results[0].startswith("pay_invoice 2")
        await client.clear("default", "c")
        await client.run("default", "Hello", conversation="c")
    assert a.requests[-1].tools == ["find_tools"]


@pytest.mark.slow
@pytest.mark.parametrize(("limits", "most"), [({}, 128), ({"context_tokens": 16_000}, 60)])
async def test_when_found_tools_do_not_fit_the_oldest_give_way_and_stay_callable(scripted, connect, limits, most):
    names = [tool.name for tool in CATALOGUE[:140]]
    finds = calls(*(find(" ".join(names[at : at + 20])) for at in range(0, 140, 20)))
    a = scripted(finds, call(names[18]), find(names[19]), "Done.")
    async with connect(agent(on_demand_tools=CATALOGUE[:140], limits=limits, control_tools="always"), a=a) as client:
        assert (await client.run("default", "Go")).output == "Done."
    assert most // 2 < len(a.requests[1].tools) <= most and names[-1] in a.requests[1].tools
    assert not {names[18], names[19]} & {*a.requests[2].tools} and names[19] in a.requests[3].tools
    assert a.requests[2].results[-1] == f"{names[18]} 0"


@pytest.mark.slow
async def test_an_mcp_servers_tools_are_all_there_to_be_found_on_any_worker(scripted, connect, server):
    server.more = {tool.name: "" for tool in CATALOGUE}
    server.instructions = "Ids are numbers. " * 300
    defined, config = agent(on_demand_tools=["mcp:erp"]), {"mcp": {"erp": {"url": server.url}}}
    a = scripted("Hello.", find("export press event"), "Found.", call("export_press_event"), "Done.")
    async with connect(defined, a=a, config=config) as client:
        await client.run("default", "Hi", conversation="c")
        assert not server.asked and len(json.dumps(a.requests[0].body)) < 2000
        await client.run("default", "Find", conversation="c")
    async with connect(defined, a=a, config=config) as client:
        assert (await client.run("default", "Go", conversation="c")).output == "Done."
    found, exported = a.requests[-1].results
    assert "Ids are numbers." in found and exported.startswith("export_press_event for")


@pytest.mark.slow
async def test_a_server_that_is_away_is_reported_and_no_other_takes_its_names(scripted, connect, server):
    config = {"mcp": {"away": {"url": "http://127.0.0.1:9"}, "here": {"url": server.url}}}
    a = scripted(find("whoami"), find("sales report"), "Done.")
    async with connect(agent(on_demand_tools=[CATALOGUE[0], "mcp:away", "mcp:here"]), a=a, config=config) as client:
        assert (await client.run("default", "Go")).output == "Done."
    assert all("cannot reach the MCP server away" in result for result in a.requests[-1].results)
    assert a.requests[-1].tools == ["find_tools", "create_sales_report"]


@pytest.mark.slow
async def test_more_tools_than_a_provider_takes_are_refused_and_as_many_as_it_takes_are_not(scripted, connect):
    def load(count, model, **fields):
        headway.Plugin([headway.Agent(models=[model], tools=CATALOGUE[:count], **fields)])

    for count in (124, 130):  # headway adds five of its own.
        with pytest.raises(headway.InvalidInput, match=r"takes at most 128.* on_demand_tools"):
            load(count, "openai/gpt-6-sol")
    load(123, "openai/gpt-6-sol")
    load(128, "openai/gpt-6-sol", control_tools="never")
    load(130, "anthropic/claude-sonnet-5-5")
    a = scripted()
    async with connect(headway.Agent(tools=CATALOGUE[:130]), a=a) as client:
        assert "on_demand_tools" in (await client.run("default", "Go", models=["a/m"])).stop.reason
    assert not a.requests


def test_names_that_clash_are_refused_and_find_tools_is_otherwise_free():
    own = tool_named("find_tools")
    headway.Plugin([headway.Agent(tools=[own])])
    with pytest.raises(headway.InvalidInput, match="find_tools is taken"):
        headway.Plugin([headway.Agent(tools=[own], on_demand_tools=["shell"])])
    with pytest.raises(headway.InvalidInput, match="shell is in both"):
        headway.Plugin([headway.Agent(tools=["shell"], on_demand_tools=["shell"])])
