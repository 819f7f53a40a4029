"""Resolves an agent's definition into one turn's settings."""

import json
import platform
from functools import cache, partial
from importlib.metadata import version

from headway._setup.agent import Agent, name_of
from headway._types.errors import HeadwayError, StoreUnreachable
from headway._types.observation import CallPosition
from headway._types.operations import Lineage
from headway._types.requests import TurnRequest
from headway._types.settings import RULES, Contract, Limits, Settings, ToolSpec, TurnSpec
from headway._types.stored import StoredTurn
from headway._types.text import well_formed
from headway._types.turn import Stop, StopCode, Turn
from headway.activities.runtime import Runtime
from headway.activities.tools import offering
from headway.activities.tools.turn_tools import TurnTools
from headway.policies import control_tools, wording
from headway.policies.turn import approval, inheritance, limits


async def spec_for(
    runtime: Runtime, request: TurnRequest, view: Turn, family: tuple[Lineage, TurnSpec] | None
) -> TurnSpec:
    """Resolves a new turn's spec, apart from the agent's own instructions.

    For a sub-agent, `family` holds its lineage and its parent's spec.
    """
    project = runtime.project
    parent = family[1] if family else None
    agent = project.agent(request.agent)
    chain = tuple(agent.models) if parent else project.chain(agent, request.models)
    endpoints = [project.config.endpoint(name) for name in chain]
    consulted = family is not None and isinstance(family[0].task, Stop)
    controls = offering.control_mode(agent, endpoints, parent, consulted)
    parents_chain = parent.settings.chain if parent else ()
    inherited_endpoints = [
        project.config.endpoint(name) for name in parents_chain if name.partition("/")[0] in project.config.providers
    ]
    offering.check_count(
        agent, len(runtime.toolbox.of(agent.name).offered.functions), [*endpoints, *inherited_endpoints], controls
    )
    context = parent.context if parent else request.context
    tools = runtime.tools_for(view, context)
    unlimited = offering.takes_any_number(endpoints) and not parent
    specs, contracts = await _tools_and_subagents(runtime, tools, agent, unlimited)
    if controls != "never":
        contracts |= {
            control_tools.SPLIT_TASK: Contract(agent=agent.name),
            control_tools.READ_RESULT: Contract(effect="read"),
        }
        if specs or agent.manager or consulted:
            own = [control.spec(name) for name, control in control_tools.CONTROL_TOOLS.items()]
            # Those that are offered only when needed must not take a request past the provider's limit.
            excess = len(specs) + len(own) - offering.room_for(bool(agent.on_demand_tools))
            specs += own if unlimited or controls == "always" else own[max(excess, 0) :]
    preamble = _usual_preamble(agent, controls) if specs else ""
    await runtime.learn_keys((*chain, *parents_chain), view, context)
    output = runtime.toolbox.outputs.get(agent.name)
    settings = _settings(runtime, agent, request, chain, contracts, has_controls=controls != "never")
    inherited = parent.hooked if parent else ()
    spec = TurnSpec(
        ancestors=(*parent.ancestors, parent.agent) if parent else (),
        hooked=(*inherited, agent.name) if agent.hooks else inherited,
        agent=agent.name,
        settings=settings,
        instructions=runtime.redacted(_instructions(runtime, agent, await tools.instructions(), preamble)),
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
    return _as_child(spec, agent, *family)


async def _tools_and_subagents(
    runtime: Runtime, turn_tools: TurnTools, agent: Agent, unlimited: bool
) -> tuple[list[ToolSpec], dict[str, Contract]]:
    """Gives what the model is shown of the agent's tools and sub-agents, and the contract of each."""
    tools = await turn_tools.for_a_new_turn(unlimited)
    specs = [bound.tool.spec.but(name=name) for name, bound in tools.items()]
    contracts = {name: bound.contract for name, bound in tools.items()}
    for reference in agent.subagents:
        subagent = runtime.project.agent(name_of(reference))
        description = subagent.description or f"Hand a task to the agent {subagent.name}, which sees nothing else."
        specs.append(control_tools.subagent(description).spec(subagent.name))
        contracts[subagent.name] = Contract(agent=subagent.name)
    return specs, contracts


def _usual_preamble(agent: Agent, controls: str) -> str:
    """Chooses headway's own part of the instructions, for an agent that has tools."""
    if controls == "always" or agent.control_tools == "when_needed":
        return wording.PREAMBLE
    if agent.instructions or agent.instructions_from or controls == "never":
        return ""
    return wording.SHORT_PREAMBLE


def _settings(
    runtime: Runtime,
    agent: Agent,
    request: TurnRequest,
    chain: tuple[str, ...],
    contracts: dict[str, Contract],
    has_controls: bool,
) -> Settings:
    config = runtime.project.config
    return Settings.model_validate(
        {
            "rules": RULES,
            "chain": chain,
            "has_controls": has_controls,
            "limits": limits.tightened(Limits.model_validate(agent.limits), request.limits),
            "fallback": agent.fallback,
            "detector": agent.detector,
            "contracts": contracts,
            "manager": agent.manager and name_of(agent.manager),
            "on_stuck": request.on_stuck or agent.on_stuck,
            "notify": config.escalation.webhook_url is not None,
            "heartbeat_seconds": config.heartbeat_seconds,
            "previews": config.previews,
        }
    )


def _as_child(spec: TurnSpec, agent: Agent, lineage: Lineage, parent: TurnSpec) -> TurnSpec:
    """Adds to a sub-agent's spec what it inherits from its parent."""
    settings = spec.settings
    if parent.agent == agent.name:  # An agent must not escape its contracts by handing a task to a copy of itself.
        contracts = {
            name: approval.stricter(parent.settings.contracts.get(name, contract), contract)
            for name, contract in settings.contracts.items()
        }
        settings = settings.but(contracts=contracts)
    settings = inheritance.inherit(settings, parent.settings, lineage.budget)
    # The limits that the root turn's caller lowered bind every sub-agent, with any changes that `resume` has made.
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
    """Resolves the spec again from the agent's current definition, keeping what the turn's caller chose."""
    old = turn.spec
    family = None
    chosen = old.settings.chain if old.chosen_models is None else old.chosen_models
    if turn.parent_id:  # A sub-agent also keeps its share of its parent's budget.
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
    new = await with_own_instructions(runtime, new, turn.view, turn.message)
    return new.but(
        settings=new.settings.but(rules=old.settings.rules),
        origin=old.origin,
        files=old.files,
        trace=old.trace,
        task_queue=old.task_queue,
        result_of=old.result_of,
        job_id=old.job_id,
    )


async def with_own_instructions(runtime: Runtime, spec: TurnSpec, view: Turn, message: str) -> TurnSpec:
    """Puts the agent's own instructions first. A function may read `message`, so `on_message` must have passed it."""
    agent = runtime.project.agent(spec.agent)
    texts = []
    for source in (agent.instructions, runtime.toolbox.instructions_from.get(agent.name, "")):
        text = source
        if callable(source):
            run = await runtime.run_of(view, spec.context, message)
            try:
                text = await runtime.users_code.call(f"the instructions of {agent.name}", partial(source, run))
            except StoreUnreachable:
                raise
            except HeadwayError as error:  # Left as it is, the error would be blamed on the turn's input.
                raise RuntimeError(str(error)) from error
        if not isinstance(text, str):
            raise TypeError(f"the instructions of {agent.name} must be a text, and are a {type(text).__name__}")
        texts.append(runtime.redacted(well_formed(text)))
    return spec.but(instructions="\n\n".join(filter(None, [*texts, spec.instructions])))


def _instructions(runtime: Runtime, agent: Agent, texts: list[str], usual_preamble: str) -> str:
    preamble = usual_preamble if agent.preamble is None else agent.preamble
    parts = [*texts, preamble]
    if output := runtime.toolbox.outputs.get(agent.name):
        parts.append(wording.answer_format(json.dumps(output.json_schema())))
    return "\n\n".join(filter(None, parts))


@cache
def _origin() -> dict[str, str]:
    system = f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"
    return {"version": version("headway"), "platform": system}
