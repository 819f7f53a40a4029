"""The ways to define a tool, and what a developer is told of one that cannot work."""

import dataclasses
import json
from functools import partial

import pytest

import headway
from headway.testing import call
from tests.activities.tools.test_tools import results_of
from tests.rig import agent

WEATHER = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "pattern": "^\\p{L}+$"},
        "days": {"type": "integer", "minimum": 1, "default": 1},
        "area": {"$ref": "#/$defs/area"},
    },
    "required": ["city"],
    "$defs": {"area": {"enum": ["centre", "coast"]}},
}


def load(*tools):
    headway.Plugin([headway.Agent(tools=tools)])


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_tool_from_a_schema_is_validated_repaired_and_given_its_defaults(scripted, connect, is_async):
    def weather(call: headway.Call, city, days, area):
        return [city, days, area, call.turn_id[:5]]

    async def later(call: headway.Call, /, **arguments):
        return weather(call, **{"area": None, **arguments})

    tool = headway.Tool.from_schema("weather", "The forecast.", WEATHER, later if is_async else weather, effect="read")
    good = [call("weather", city="Bath"), call("weather", city="Łódź", days="3", area="coast")]
    bad = [call("weather"), call("weather", city="B4th"), call("weather", city="Bath", days=0)]
    results = await results_of(scripted, connect, [tool], bad[0], *good, *bad[1:])
    assert [*map(json.loads, results[1:3])] == [["Bath", 1, None, "turn-"], ["Łódź", 3, "coast", "turn-"]]
    problems = ["'city' is a required", "does not match", "less than the minimum"]
    assert all(problem in result for problem, result in zip(problems, [results[0], *results[3:]], strict=True))


async def test_an_argument_that_the_function_cannot_take_is_refused_before_it_runs(scripted, connect):
    tool = headway.Tool.from_schema("weather", "", WEATHER, lambda city, days=1, area=None: "ran")
    (result,) = await results_of(scripted, connect, [tool], call("weather", city="Bath", dais=2))
    assert "did you mean 'days'" in result


@pytest.mark.slow
async def test_a_tool_from_a_schema_takes_the_other_options(scripted, connect):
    def send(**arguments):
        raise TimeoutError

    tool = headway.Tool.from_schema(
        "warn",
        "Send a warning.",
        WEATHER,
        send,
        normalize=lambda arguments: arguments | {"city": arguments["city"].title()},
        approval=lambda call, arguments: arguments["days"] > 1,
        reconcile=lambda city, area: f"{city} was warned, in {area}.",
    )
    a = scripted(call("warn", city="bath", days=2), "Done.")
    async with connect(agent(tool), a=a) as client:
        turn = await client.start("default", "Go")
        assert (await turn.wait()).pending[0].arguments == {"city": "Bath", "days": 2}
        await turn.approve()
        assert (await turn.wait()).output == "Done."
    assert a.requests[1].results == ["Bath was warned, in None."]


@pytest.mark.parametrize(
    ("schema", "function", "problem"),
    [
        ({"type": "objekt"}, None, "objekt"),
        ({"type": "array"}, None, 'must be "object"'),
        ({"properties": {"a": {"$ref": "#/nowhere"}}}, None, "leads to nothing"),
        ({"properties": {"a": {"$ref": "http://127.0.0.1:9/a.json"}}}, None, "leads to nothing"),
        ({"properties": {"a": {"pattern": "("}}}, None, "no usable schema"),
        ({"properties": {"a": {"default": {1}}}}, None, "not JSON serializable"),
        (WEATHER, lambda arguments: "", r"takes arguments, which .* \*\*arguments"),
        (WEATHER, lambda city: "", "does not take days"),
    ],
)
def test_a_schema_that_cannot_be_applied_is_refused_on_loading(schema, function, problem):
    with pytest.raises(headway.InvalidInput, match=problem):
        load(headway.Tool.from_schema("odd", "", schema, function or (lambda **arguments: "")))


def test_a_partial_of_a_tool_from_a_schema_is_refused():
    with pytest.raises(headway.InvalidInput, match="partial of the function"):
        load(partial(headway.Tool.from_schema("weather", "", WEATHER, lambda **arguments: ""), city="Bath"))


class Shop:
    name = "shop"

    @headway.tool(effect="read")
    @classmethod
    def above(cls, n: int) -> str:
        """Is above."""
        return f"{cls.name} {n}"

    @headway.tool(effect="read")
    @staticmethod
    async def static(n: int) -> str:
        return f"static {n}"

    @headway.tool
    def method(self, n: int) -> str:
        return ""


@pytest.mark.slow
async def test_a_class_method_or_a_static_method_can_be_a_tool(scripted, connect):
    results = await results_of(scripted, connect, [Shop.above, Shop().static], call("above", n=1), call("static", n=2))
    assert results == ["shop 1", "static 2"] and Shop.above(3) == "shop 3"


def test_a_method_without_its_instance_is_refused():
    with pytest.raises(headway.InvalidInput, match="method of an instance"):
        load(Shop.method)


async def test_a_result_that_the_model_cannot_read_warns_its_developer_once(scripted, connect, caplog):
    class Opaque: ...

    class Worded:
        def __str__(self):
            return "<Order 7>"

    @dataclasses.dataclass
    class Plain:
        n: int

    def fetch(n: int):
        return [Opaque(), {"order": Opaque()}, Worded(), Plain(1)][n]

    results = await results_of(scripted, connect, [fetch], *(call("fetch", n=n) for n in range(4)))
    hidden = "[an object of type Opaque, which cannot be shown]"
    assert results == [hidden, f'{{"order": "{hidden}"}}', "<Order 7>", '{"n": 1}']
    (warning,) = [record.getMessage() for record in caplog.records if "not JSON" in record.getMessage()]
    assert "fetch" in warning and "Opaque" in warning
