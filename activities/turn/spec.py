"""Resolves an agent's definition into one turn's settings."""

import json
import platform
from functools import cache, partial
from importlib.metadata import version
from typing import Literal

from headway._setup.agent import Agent, name_of
from headway._setup.providers import SMALL_WINDOW, Endpoint
from headway._types.errors import HeadwayError, StoreUnreachable
from headway._types.observation import CallPosition
from headway._types.operations import Lineage
from headway._types.requests import TurnRequest
from headway._types.settings import RULES, Contract, Limits, Settings, TurnSpec
from headway._types.stored import StoredTurn
from headway._types.text import well_formed
from headway._types.turn import Stop, StopCode, Turn
from headway.activities.runtime import Runtime
from headway.policies import control_tools, wording
from headway.policies.turn import approval, inheritance, limits


async def spec_for(
    runtime: Runtime, request: TurnRequest, view: Turn, family: tuple[Lineage, TurnSpec] | None
) -> TurnSpec:
    project = runtime.project
    agent = project.agent(request.agent)
    chain = tuple(agent.models) if family else project.chain(agent, request.models)
    endpoints = [project.config.endpoint(name) for name in chain]
    tools = await runtime.toolbox.offered(
        agent.name, all(each.dialect == "anthropic" for each in endpoints) and not family
    )
    specs = [bound.tool.spec.but(name=name) for name, bound in tools.items()]
    contracts = {name: bound.contract for name, bound in tools.items()}
    for other in (project.agent(name_of(subagent)) for subagent in agent.subagents):
        description = other.description or f"Hand a task to the agent {other.name}, which sees nothing else."
        specs.append(control_tools.subagent(description).spec(other.name))
        contracts[other.name] = Contract(agent=other.name)
    consulted = family is not None and isinstance(family[0].task, Stop)
    controls = _controls(agent, endpoints, family[1] if family else None, consulted)
    if controls != "never":
        contracts |= {
            control_tools.SPLIT_TASK: Contract(agent=agent.name),
            control_tools.READ_RESULT: Contract(effect="read"),
        }
        if specs or agent.manager or consulted:
            specs += [control.spec(name) for name, control in control_tools.CONTROL_TOOLS.items()]
    explains = controls == "always" or agent.control_tools == "when_needed"
    bare = "" if agent.instructions or agent.instructions_from or controls == "never" else wording.SHORT_PREAMBLE
    preamble = (wording.PREAMBLE if explains else bare) if specs else ""
    context = family[1].context if family else request.context
    await runtime.learn_keys((*chain, *(family[1].settings.chain if family else ())), view, context)
    own_words = await _own_instructions(runtime, agent, view, context)
    output = runtime.toolbox.outputs.get(agent.name)
    settings = Settings.model_validate(
        {
            "rules": RULES,
            "chain": chain,
            "has_controls": controls != "never",
            "limits": limits.tightened(Limits.model_validate(agent.limits), request.limits),
            "fallback": agent.fallback,
            "detector": agent.detector,
            "contracts": contracts,
            "manager": agent.manager and name_of(agent.manager),
            "on_stuck": request.on_stuck or agent.on_stuck,
            "notify": project.config.escalation.webhook_url is not None,
            "heartbeat_seconds": project.config.heartbeat_seconds,
            "previews": project.config.previews,
        }
    )
    inherited = family[1].hooked if family else ()
    spec = TurnSpec(
        ancestors=(*family[1].ancestors, family[1].agent) if family else (),
        hooked=(*inherited, agent.name) if agent.hooks else inherited,
        agent=agent.name,
        settings=settings,
        instructions=runtime.redacted(_instructions(runtime, agent, own_words, preamble)),
        tools=tuple(specs),
        consulted=consulted,
        typed=agent.output is not None,
        controls=controls,
        output_schema=output.json_schema() if output else None,
        workspace=str(project.workspace(agent)),
        protects_own_files=project.config.protect_own_files,
        chosen_models=request.models,
        chosen_on_stuck=request.on_stuck,
        chosen_limits=request.limits,
        if_busy=request.if_busy,
        budget=request.budget,
        context=request.context,
        origin={"surface": request.surface, **_origin()},
    )
    if family is None:
        fallback = inheritance.fallback_over(project.config.fallback, settings.fallback)
        return spec.but(settings=settings.but(fallback=fallback))
    lineage, parent = family
    if parent.agent == agent.name:  # A copy of itself must be no way round the contracts that its parent is held to.
        held = parent.settings.contracts
        settings = settings.but(contracts={n: approval.stricter(held.get(n, c), c) for n, c in contracts.items()})
    settings = inheritance.inherit(settings, parent.settings, lineage.budget)
    # What its caller tightened binds the whole tree, as `resume` has left it.
    chosen = {
        name: limit for name in parent.chosen_limits if (limit := getattr(parent.settings.limits, name)) is not None
    }
    return spec.but(
        settings=settings.but(limits=limits.tightened(settings.limits, chosen)),
        chosen_limits=chosen,
        workspace=spec.workspace if agent.workspace else parent.workspace,
        context=parent.context,
        budget=parent.budget,
    )


async def refreshed(runtime: Runtime, turn: StoredTurn) -> TurnSpec:
    """The agent as it is defined now. What the turn was started with stays."""
    old, family = turn.spec, None
    chosen = old.settings.chain if old.chosen_models is None else old.chosen_models
    if turn.parent_id:  # Its share of its parent's budget stays too.
        share = {name: part for name in limits.BUDGETS if (part := getattr(old.settings.limits, name))}
        task = (
            Stop(code=StopCode.ESCALATION_REQUESTED, reason="") if old.consulted else CallPosition(step=0, position=0)
        )
        family = (
            Lineage(parent_id=turn.parent_id, depth=0, budget=share, task=task),
            (await runtime.stored_turn(turn.parent_id)).spec,
        )
    request = TurnRequest.model_construct(
        agent=old.agent,
        models=chosen,
        context=old.context,
        on_stuck=old.chosen_on_stuck,
        budget=old.budget,
        limits=old.chosen_limits,
    )
    new = await spec_for(runtime, request, turn.view, family)
    return new.but(
        settings=new.settings.but(rules=old.settings.rules), origin=old.origin, files=old.files, trace=old.trace
    )


def _controls(
    agent: Agent, endpoints: list[Endpoint], parent: TurnSpec | None, consulted: bool
) -> Literal["always", "when_needed", "never"]:
    """Five more tools double a small model's prompt, and lead it astray."""
    if agent.control_tools != "auto":
        return agent.control_tools
    window = Limits.model_validate(agent.limits).context_tokens
    small = endpoints[0].may_be_small if endpoints else parent is not None and parent.controls != "always"
    return (
        "when_needed"
        if (small or (window and window <= SMALL_WINDOW)) and not (consulted or agent.manager)
        else "always"
    )


async def _own_instructions(runtime: Runtime, agent: Agent, view: Turn, context: object) -> list[str]:
    texts = []
    for source in (agent.instructions, runtime.toolbox.instructions_from.get(agent.name, "")):
        if callable(source):
            run = await runtime.run_of(view, context)
            try:
                source = await runtime.users_code.call(f"the instructions of {agent.name}", partial(source, run))
            except StoreUnreachable:
                raise
            except HeadwayError as error:  # Or it would read as a fault in the turn's input.
                raise RuntimeError(str(error)) from error
        if not isinstance(source, str):
            raise TypeError(f"the instructions of {agent.name} must be a text, and are a {type(source).__name__}")
        texts.append(well_formed(source))
    return texts


def _instructions(runtime: Runtime, agent: Agent, own_words: list[str], usual_preamble: str) -> str:
    preamble = usual_preamble if agent.preamble is None else agent.preamble
    parts = [*own_words, *runtime.toolbox.instructions(agent.name), preamble]
    if output := runtime.toolbox.outputs.get(agent.name):
        parts.append(wording.answer_format(json.dumps(output.json_schema())))
    return "\n\n".join(filter(None, parts))


@cache
def _origin() -> dict[str, str]:
    system = f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"
    return {"version": version("headway"), "platform": system}
