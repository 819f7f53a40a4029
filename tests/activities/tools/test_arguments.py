"""A tool, its reviewer and the reader of a typed answer get what pydantic itself makes of the model's JSON."""

import json
import uuid
from pathlib import Path
from typing import Annotated

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import AfterValidator, BaseModel, Field, TypeAdapter

import headway
from headway._types.records import ToolCall
from headway.activities.tools.function import FunctionTool
from headway.testing import call, calls
from tests.activities.tools.argument_types import KINDS, Cents, Login, Patch, Trip, exactly
from tests.rig import ROOT, agent, eventually


def directly(hint, sent):
    return exactly(TypeAdapter(hint).validate_json(json.dumps(sent)))


def prepared(tool, written):
    """As another worker would read it from the store."""
    made = tool.prepared(ToolCall(id="1", name=tool.name, written=written, arguments={}), Path("/w"))
    return ToolCall.model_validate_json(made.model_dump_json())


def examples_of(strategy, count):
    found = []
    settings(max_examples=20)(given(strategy)(lambda example: found.append(example)))()
    return found[-count:]


@pytest.mark.parametrize(
    "normalize", [None, lambda given: given | {"note": given["note"].upper()}], ids=["plain", "normalised"]
)
@pytest.mark.parametrize("kind", KINDS)
def test_a_tool_gets_what_direct_validation_gives(kind, normalize):
    hint, strategy = KINDS[kind]

    def act(value: hint, note: str = "n", path: Path = Path("p")): ...

    tool = FunctionTool(headway.tool(normalize=normalize)(act))

    @settings(max_examples=30)
    @given(strategy, strategy)
    def check(sent, other):
        made = prepared(tool, {"value": sent})
        got = tool.typed(made)
        assert exactly(got["value"]) == directly(hint, sent)
        assert (got["note"], got["path"]) == ("N" if normalize else "n", Path("/w/p"))
        assert tool.revalidated(made, Path("/w")) == made

        beside = tool.as_if_written(made, made.arguments | {"note": "E"})
        assert exactly(tool.typed(prepared(tool, beside))["value"]) == directly(hint, sent)

        if prepared(tool, {"value": other}).arguments == made.arguments:  # Only set and unset fields may look alike.
            assert str(without_unset(directly(hint, other))) == str(without_unset(directly(hint, sent)))

    check()


def without_unset(facts):
    if isinstance(facts, list) and len(facts) == 3 and isinstance(facts[2], dict) and isinstance(facts[1], list):
        return without_unset(facts[2]) if facts[0] != "list" else [*map(without_unset, facts)]
    if isinstance(facts, dict):
        return {name: without_unset(facts[name]) for name in sorted(facts)}
    return [*map(without_unset, facts)] if isinstance(facts, list) else facts


@pytest.mark.parametrize(
    "kind", ["aliases", "lists", "root model", "unset fields", "secrets", "dataclass", "typed dict"]
)
@settings(max_examples=20)
@given(data=st.data())
def test_what_is_shown_can_be_sent_again_and_means_the_same(kind, data):
    hint, strategy = KINDS[kind]

    def act(value: hint): ...

    tool = FunctionTool(headway.tool(act))
    shown = prepared(tool, {"value": data.draw(strategy)}).arguments
    assert prepared(tool, shown).arguments == shown


@pytest.mark.slow
async def test_every_kind_survives_an_approval_an_edit_and_a_restart(site, scripted):
    """Half of the calls are edited. One worker is killed while a call is pending, and another inside an edited call."""
    sent = {kind: examples_of(strategy, 2) for kind, (_, strategy) in KINDS.items()}
    names = {kind: kind.replace(" ", "_") for kind in KINDS}
    made = [(kind, n) for kind in KINDS for n in (0, 1)]
    a = scripted(
        calls(*(call(names[kind], value=sent[kind][0], n=n) for kind, n in made)), "Done.", dialect="anthropic"
    )
    tools = f"""
        import json, sys
        sys.path.append({str(ROOT)!r})
        from tests.activities.tools.argument_types import KINDS, exactly

        def define(kind, hint):
            def act(value: hint, n: int):
                with open("got", "a") as got:
                    print(json.dumps([kind, n, exactly(value)]), file=got)
                if (kind, n) == ("aliases", 1) and not os.path.exists("died"):
                    open("died", "w").close()
                    os.kill(os.getpid(), 9)
                return f"{{kind}} {{n}}"
            name = kind.replace(" ", "_")
            globals()[name] = headway.tool(name=name, effect="idempotent", approval="always")(act)

        for kind, (hint, _) in KINDS.items():
            define(kind, hint)
    """
    site.configure(a, f"tools = {json.dumps([f'mytools:{name}' for name in names.values()])}", tools=tools)
    worker = site.worker()
    async with site.connect() as client:
        turn = await client.start("default", "Go")
        for kind, n in made:
            (pending,) = (await turn.wait()).pending
            if (kind, n) == ("secrets", 0):
                assert pending.arguments["value"]["password"] == sent[kind][0]["password"]
                worker.kill()
                worker = site.worker()
            await turn.approve(arguments={"value": sent[kind][1], "n": 1} if n else None)
            if (kind, n) == ("aliases", 1):
                await eventually(worker.poll)
                worker = site.worker()
        assert (await turn.wait()).output == "Done."
    expected = [[kind, n, directly(KINDS[kind][0], sent[kind][n])] for kind, n in made]
    assert [json.loads(line) for line in site.lines("got")] == [*expected[:2], *expected[1:]]


async def test_a_reviewer_sees_the_values_and_an_edit_leaves_the_rest_alone(scripted, connect):
    got = []

    @headway.tool(approval="always")
    def book(trip: Trip, patch: Patch, login: Login, price: Cents):
        got.append((trip.origin, trip.target, patch.model_fields_set, login.password.get_secret_value(), price))

    sent = {"trip": {"from": "LHR", "to": "JFK"}, "patch": {"firstName": "Al"}, "login": {"password": "pw"}, "price": 3}
    async with connect(agent(book), a=scripted(call("book", **sent), "Done.")) as client:
        turn = await client.start("default", "Go")
        shown = (await turn.wait()).pending[0].arguments
        assert shown == {
            "trip": {"from": "LHR", "to": "JFK", "seats": 1, "class": "coach", "stops": [{"town": "nowhere"}]},
            "patch": {"firstName": "Al", "lastName": None},
            "login": {"password": "pw", "hint": "", "card": ""},
            "price": 300,
        }
        await turn.approve(arguments=shown | {"trip": shown["trip"] | {"to": "SFO"}})
        await turn.wait()
    assert got == [("LHR", "SFO", {"first_name"}, "pw", 300)]


class Row(BaseModel):
    price: Cents
    email: str | None = None
    name: str | None = None


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda rows: rows[::-1], [{"price": 1, "name": "n"}, {"price": 2, "email": "e"}]),
        (lambda rows: rows[1:], [{"price": 1, "name": "n"}]),
        (lambda rows: [rows[0] | {"email": "x"}, rows[1]], [{"price": 2, "email": "x"}, {"price": 1, "name": "n"}]),
    ],
    ids=["reordered", "removed", "changed"],
)
def test_what_a_normaliser_or_a_reviewer_leaves_alone_stays_as_it_was_sent(change, expected):
    def save(rows: list[Row]): ...

    def changed(arguments):
        return {"rows": change(arguments["rows"])}

    sent = {"rows": [{"price": 2, "email": "e"}, {"price": 1, "name": "n"}]}
    normalising, plain = FunctionTool(headway.tool(normalize=changed)(save)), FunctionTool(headway.tool(save))
    shown = prepared(plain, sent)
    edited = prepared(plain, plain.as_if_written(shown, changed(shown.arguments)))
    for got in (normalising.typed(prepared(normalising, sent)), plain.typed(edited)):
        assert exactly(got["rows"]) == directly(list[Row], expected)


def test_an_edit_of_a_list_that_its_validator_reorders_keeps_the_right_items():
    def save(numbers: Annotated[list[int], AfterValidator(sorted)]): ...

    tool = FunctionTool(headway.tool(save))
    shown = prepared(tool, {"numbers": [3, 1, 2]})
    assert tool.typed(prepared(tool, tool.as_if_written(shown, {"numbers": [1, 2]}))) == {"numbers": [1, 2]}


def test_a_default_that_depends_on_chance_stays_as_it_was_shown():
    class Order(BaseModel):
        id: uuid.UUID = Field(default_factory=uuid.uuid4)
        note: str = ""

    def place(order: Order, key: uuid.UUID = Field(default_factory=uuid.uuid4)): ...  # noqa: B008

    tool = FunctionTool(headway.tool(place))
    made = prepared(tool, {"order": {}})
    got = tool.typed(made)
    assert (str(got["order"].id), str(got["key"])) == (made.arguments["order"]["id"], made.arguments["key"])
    assert "note" not in got["order"].model_fields_set


def test_a_parameters_own_alias_is_what_the_model_is_asked_for():
    def fly(origin: Annotated[str, Field(validation_alias="from")] = "x", target: str = Field("y", alias="to")):
        """Fly.

        Args:
            origin: An airport.
        """

    tool = FunctionTool(headway.tool(fly))
    assert list(tool.spec.parameters["properties"]) == ["from", "to"]
    assert tool.spec.parameters["properties"]["from"]["description"] == "An airport."
    for written in ({"from": "LHR", "to": "JFK"}, {"origin": "LHR", "target": "JFK"}):
        assert tool.typed(prepared(tool, written)) == {"origin": "LHR", "target": "JFK"}


@pytest.mark.slow
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "custom"])  # An answer must have a JSON form.
async def test_a_typed_answer_is_what_direct_validation_gives(scripted, connect, kind):
    hint, strategy = KINDS[kind]
    answers = examples_of(strategy, 2)
    async with connect(agent(output=hint), a=scripted(*map(json.dumps, answers))) as client:
        for sent in answers:
            turn = await client.run("default", "Go")
            assert exactly(turn.output) == directly(hint, sent)
            assert not (turn.output_source or (await client.show(turn.turn_id)).output_source)
