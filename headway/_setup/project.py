"""All that a user has defined, with the names that refer to each other checked."""

import importlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from headway._setup import config, environment, foreign
from headway._setup.agent import Agent, name_of
from headway._setup.predefined import predefined
from headway._setup.providers import Provider
from headway._setup.tool import Tool
from headway._types.errors import InvalidInput, UnknownName, UsageError, describe_error, unknown
from headway._types.text import digest


@dataclass(frozen=True)
class Project:
    config: config.Config
    folder: Path
    agents: dict[str, Agent]
    defines_agents: bool  # If not, there is one called "default", which takes its model from each turn.
    environment: environment.Environment
    config_file: Path | None = None
    deps: object = None  # As given in Python, in place of the configuration's.
    extends: "Project | None" = None  # The configuration alone, if a command has added agents. They share a queue.

    @property
    def home(self) -> Path:
        return self.environment.home_beside(self.folder)

    @property
    def store_url(self) -> str:
        return self.environment.store_url(self.folder)

    @property
    def agents_outside_the_file(self) -> list[str]:
        return sorted(self.agents.keys() - self.config.agents.keys()) if self.defines_agents else []

    def agent(self, name: str) -> Agent:
        if name not in self.agents:
            raise UnknownName(unknown("agent", name, self.agents))
        return self.agents[name]

    def with_agent(self, agent: Agent) -> "Project":
        """Gives the project with this agent and its relatives in the place of any that have their names."""
        return replace(self, agents=self.agents | {each.name: each for each in _with_relatives([agent])})

    def workspace(self, agent: Agent) -> Path:
        return (self.folder / os.path.expanduser(agent.workspace or ".")).resolve()

    def skill_folders(self, agent: Agent) -> list[Path]:
        return [self.folder / os.path.expanduser(folder) for folder in agent.skills]

    def chain(self, agent: Agent, models: Sequence[str] = ()) -> tuple[str, ...]:
        chain = tuple(dict.fromkeys(self.config.endpoint(name).name for name in models or agent.models))
        if not chain and not self.defines_agents:
            raise InvalidInput(
                f"no agent is defined, so there is no model. Run this in the folder of a {config.FILE_NAME} "
                "that defines one, or pass --model PROVIDER/MODEL"
            )
        if not chain:
            raise InvalidInput(f"the agent {agent.name} has no model; give it `models`, or pass --model PROVIDER/MODEL")
        return chain

    def imported(self, reference: str) -> Any:
        """What `module:name` names, looking first beside the configuration."""
        module_name, _, name = reference.partition(":")
        if str(self.folder) not in sys.path:
            sys.path.insert(0, str(self.folder))
        try:
            found = importlib.import_module(module_name)
        except (Exception, SystemExit) as error:
            hint = "; name the module without its .py" if module_name.endswith(".py") else ""
            raise InvalidInput(f"cannot import {reference}: {describe_error(error)}{hint}") from None
        for part in name.split("."):
            if not hasattr(found, part):
                public_names = [each for each in dir(found) if not each.startswith("_")]
                raise InvalidInput(
                    f"cannot import {reference}: in {module_name}, {unknown('name', part, public_names)}"
                )
            found = getattr(found, part)
        return found

    def imported_agent(self, reference: str) -> Agent:
        if ":" not in reference or ".py:" in reference:
            raise InvalidInput(f"name an agent as module:name, such as app:oncall, and not as {reference!r}")
        found = self.imported(reference)
        if not isinstance(found, Agent):
            foreign.refuse(found)
            raise InvalidInput(f"{reference} is a {type(found).__name__}, and not a headway.Agent")
        return found

    def function(self, reference: object) -> Callable[..., Any] | None:
        """The function that a setting holds or names. None if it holds something else."""
        found = self.imported(reference) if isinstance(reference, str) and ":" in reference else reference
        if found is not reference and not callable(found):
            raise InvalidInput(f"{reference} is not a function")
        return found if callable(found) else None

    def fingerprint(self) -> str:
        """Gives a digest that differs between projects whose workers must not take each other's turns."""
        if self.extends:
            return self.extends.fingerprint()
        agents = [(*_definition(agent), self.workspace(agent)) for _, agent in sorted(self.agents.items())]
        tables = self.config.model_dump(exclude={"agents"} | _unset(self.config, "codec"))
        if self.config.providers["vertex"] == Provider(**predefined("vertex", {})):  # 0.2 had no such provider.
            del tables["providers"]["vertex"]
        for name, server in self.config.mcp.items():
            tables["mcp"][name] = server.model_dump(exclude=_unset(server, "headers_from", "max_connections"))
        tables = to_jsonable_python(tables, fallback=_origin)
        return digest(agents, tables, self.folder, self.store_url, length=10)

    def check_registered(self, agent: Agent) -> None:
        """Refuses a changed copy of a registered agent. Only the name is sent, so it would run as the original."""
        registered = self.agents.get(agent.name)
        if registered is None or agent is registered or agent.model_fields_set <= {"name"}:
            return
        if _in_depth(agent) != _in_depth(registered):
            raise InvalidInput(
                f"this agent differs from the {agent.name} that workers run, and only its name is sent. "
                "Give the copy a name of its own, and pass it to `connect` and to the workers too"
            )


def load(
    source: config.ConfigSource = None, agents: Iterable[Agent] = (), deps: object = None, **overrides: object
) -> Project:
    """Reads the configuration and the environment. Agents given here replace those of the same name in the file."""
    settings, folder = config.load(source)
    given: dict[str, Agent] = {}
    for agent in _with_relatives([*agents]):
        if given.setdefault(agent.name, agent) != agent:
            raise InvalidInput(f"two different agents are named {agent.name}; rename one")
    everyone = {agent.name: agent for agent in _with_relatives([*settings.agents.values()])} | given
    file = (
        Path(os.path.expanduser(source)).resolve()
        if isinstance(source, str | os.PathLike)
        else folder / config.FILE_NAME
    )
    defined = everyone or {"default": Agent()}
    project = Project(settings, folder, defined, bool(everyone), environment.read(**overrides), file, deps)
    for name in settings.models:
        settings.endpoint(name)
    for agent in everyone.values():
        try:
            for other in filter(None, (*agent.subagents, agent.manager)):
                project.agent(name_of(other))
            for model in agent.models:
                settings.endpoint(model)
        except UsageError as error:
            raise InvalidInput(f"agent {agent.name}: {error}") from None
    return project


def _unset(model: BaseModel, *names: str) -> set[str]:
    """Gives those of these fields that are unset. 0.2 lacked them, so leaving them out keeps its queues' names."""
    return set(names) - model.model_fields_set


def _with_relatives(agents: Sequence[Agent]) -> Iterator[Agent]:
    for agent in agents:
        if not isinstance(agent, Agent):
            foreign.refuse(agent)
            raise InvalidInput(f"agents holds a {type(agent).__name__}; give it headway.Agent objects")
        yield agent
        yield from _with_relatives([other for other in (*agent.subagents, agent.manager) if isinstance(other, Agent)])


def _definition(agent: Agent) -> tuple[object, ...]:
    not_data = {"tools", "on_demand_tools", "subagents", "manager", "output", "instructions", "hooks"}
    code = (*agent.tools, agent.output, agent.instructions, *map(_class_of, agent.hooks), *agent.on_demand_tools)
    return (
        agent.model_dump(exclude=not_data | _unset(agent, "skills")),
        [_origin(item) for item in code],
        [name_of(other) for other in (*agent.subagents, agent.manager or "")],
    )


def _in_depth(agent: Agent) -> list[object]:
    def contract(item: object) -> object:
        return (item.name, item._contract, _origin(item._needs_approval)) if isinstance(item, Tool) else None

    return [
        (_definition(each), [*map(contract, (*each.tools, *each.on_demand_tools))]) for each in _with_relatives([agent])
    ]


def _class_of(hooks: object) -> object:
    return hooks if isinstance(hooks, str | type) else type(hooks)


def _origin(item: object) -> str:
    return item if isinstance(item, str) else f"{getattr(item, '__module__', '')}:{getattr(item, '__qualname__', '')}"
