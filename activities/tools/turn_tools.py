"""The tools that one turn has. They may differ from another turn's, since MCP servers list them for each tenant."""

from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from headway._setup.config import SECRET_HEADER
from headway._setup.tool import Run
from headway._telemetry.logs import log
from headway._types.errors import HeadwayError, StoreUnreachable
from headway._types.settings import TurnSpec
from headway._types.text import as_tool_name, digest, preview
from headway.activities import turn_keys
from headway.activities.hooks import HookFailed
from headway.activities.tools.binding import BoundTool, bound_remote
from headway.activities.tools.builtin.find_tools import Catalogue
from headway.activities.tools.offering import room_for
from headway.activities.tools.toolbox import Toolbox
from headway.activities.work.users_code import UsersCode
from headway.policies import wording
from headway.policies.context import on_demand
from headway.policies.context.sizing import TokenBudget
from headway.policies.models.schemas import MAX_TOOLS
from headway.policies.turn import abilities, approval

if TYPE_CHECKING:
    from headway.activities.tools.mcp.pool import McpPool
    from headway.activities.tools.mcp.tool import McpTool

_SHARE_FOR_FOUND_TOOLS = 0.25  # Of the context, since no compaction can shrink their schemas.


class TurnTools:
    """It lasts for one activity, so that `headers_from` is asked once in each, and a renewed token is soon in use."""

    def __init__(
        self, toolbox: Toolbox, turn_id: str, agent: str, run: Callable[[], Awaitable[Run]], users_code: UsersCode
    ) -> None:
        self.turn_id = turn_id
        self._toolbox = toolbox
        self._agent = agent
        self._own = toolbox.of(agent)
        self._run = run
        self._users_code = users_code
        self._headers: dict[str, Mapping[str, str]] = {}

    async def find(self, name: str) -> BoundTool | None:
        """Raises HeadwayError if an MCP server that may have the tool is unreachable."""
        bound = self._own.function(name) or (await self._all_offered()).get(name)
        if bound is None:
            found, unreachable = await self._on_demand()
            if unreachable and name not in found:
                raise unreachable
            bound = found.get(name)
        return bound

    async def catalogue(self) -> Catalogue:
        """The tools on demand, for `find_tools` to search."""
        tools, unreachable = await self._on_demand(afresh=True)
        pools = {pool.name: pool for pool in self._own.on_demand.servers}
        servers = {bound.server for bound in tools.values() if bound.server}
        said = {server: await self._instructions_of(pools[server]) for server in servers}
        missing = ", ".join(name for name in pools if name not in servers)
        return Catalogue(
            tools={name: bound.tool.spec.but(name=name) for name, bound in tools.items()},
            instructions={name: said[bound.server] for name, bound in tools.items() if bound.server},
            problem=f"The tools of {missing} could not be searched: {unreachable}" if unreachable else "",
        )

    async def for_a_new_turn(self, unlimited: bool) -> dict[str, BoundTool]:
        """Most providers refuse too many tools, so the last MCP tools may be left out."""
        tools = await self._all_offered(afresh=True)
        own = self._own
        room = max(room_for(own.has_tools_on_demand) - len(own.reserved), len(own.offered.functions))
        if unlimited or len(tools) <= room:
            return tools
        left_out = ", ".join([*tools][room : room + 10])
        log.warning(
            f"{self._agent} has over {MAX_TOOLS} tools, so some are left out: {left_out}…; "
            "move their server to `on_demand_tools`, or choose with `include`"
        )
        return dict([*tools.items()][:room])

    async def instructions(self) -> list[str]:
        """What the model is told of the agent's skills, and what its MCP servers say of their tools."""
        skills = wording.about_skills({skill.name: skill.description for skill in self._own.skills.values()})
        return [skills, *[await self._instructions_of(pool) for pool in self._own.offered.servers]]

    async def up_to_date(self, spec: TurnSpec, found: Sequence[str], budget: TokenBudget | None = None) -> TurnSpec:
        """Gives the spec with the tools as they are now, and with each contract that is now stricter.

        The model must see the schemas that its calls will be checked against, any tools that a server has added, and
        those that it has `found`. With a `budget`, only as many of those as fit in a request are offered.
        """
        spec = await self._with_todays_tools(spec)
        if not (found and self._own.has_tools_on_demand):
            return spec
        known = self._own.on_demand.functions
        if not known.keys() >= set(found):
            known, _ = await self._on_demand()  # A server's tools are left out while it is unreachable.
        tools = {name: known[name] for name in found if name in known and name not in spec.settings.contracts}
        specs = {name: bound.tool.spec.but(name=name) for name, bound in tools.items()}
        shown = list(specs.values())
        if budget:
            room = max(MAX_TOOLS - len(spec.tools), on_demand.MAX_MATCHES)
            shown = on_demand.offered(found, specs, room, budget.compact_at * _SHARE_FOR_FOUND_TOOLS)
        contracts = spec.settings.contracts | {name: bound.contract for name, bound in tools.items()}
        return spec.but(tools=(*spec.tools, *shown), settings=spec.settings.but(contracts=contracts))

    async def _with_todays_tools(self, spec: TurnSpec) -> TurnSpec:
        known = self._own.offered.functions
        if all([pool.has_listed(await self._headers_for(pool)) for pool in self._own.offered.servers]):
            with suppress(HeadwayError):  # The recorded tools stay in use while a server is unreachable.
                known = await self._all_offered()
        recorded = spec.settings.contracts
        added = [name for name, bound in known.items() if getattr(bound.tool, "is_new", False) and name not in recorded]
        added = added[: max(0, room_for(self._own.has_tools_on_demand) - len(spec.tools))]
        current = {name: bound for name, bound in known.items() if name in added or abilities.is_own_tool(spec, name)}
        contracts = {
            name: approval.stricter(recorded.get(name, bound.contract), bound.contract)
            for name, bound in current.items()
        }
        specs = {name: bound.tool.spec.but(name=name) for name, bound in current.items()}
        tools = (*(specs.pop(tool.name, tool) for tool in spec.tools), *specs.values())
        return spec.but(tools=tools, settings=spec.settings.but(contracts=recorded | contracts))

    async def _all_offered(self, afresh: bool = False) -> dict[str, BoundTool]:
        own = self._own
        remote = [tool for pool in own.offered.servers for tool in (await self._listing(pool, afresh))[0]]
        return own.offered.functions | self._named(
            remote, [*own.reserved, *own.offered.functions, *own.on_demand.functions]
        )

    async def _on_demand(self, afresh: bool = False) -> tuple[dict[str, BoundTool], HeadwayError | None]:
        """Gives the tools on demand, and the error of the first server that is unreachable.

        The servers after that one are left out too. Otherwise one of their tools could take the name of one of its
        own, and get a call that was meant for that one.
        """
        own = self._own
        tools = dict(own.on_demand.functions)
        try:
            taken = [*own.reserved, *await self._all_offered()] if own.on_demand.servers else []
            for pool in own.on_demand.servers:
                listed, _ = await self._listing(pool, afresh)
                tools |= self._named(listed, {*taken, *tools})
        except StoreUnreachable:
            raise
        except HeadwayError as error:
            return tools, error
        return tools, None

    def _named(self, remote: "list[McpTool]", taken: Collection[str]) -> dict[str, BoundTool]:
        """Names and binds MCP tools. One whose name clashes with another's is called `SERVER_NAME`."""
        names_with_servers = {(tool.spec.name, tool.server) for tool in remote}
        uses = Counter([*taken, *(name for name, _ in names_with_servers)])
        tools: dict[str, BoundTool] = {}
        exact_names_first = sorted(remote, key=lambda tool: tool.spec.name != tool.listed_name)
        for tool in exact_names_first:
            name = tool.spec.name
            if uses[name] > 1:
                name = f"{tool.server}_{name}"[:64]
            if name in tools or name in taken:
                name = f"{name[:57]}_{digest(tool.listed_name, length=6)}"
            name = as_tool_name(name)
            tools[name] = bound_remote(self._toolbox.project, name, tool)
        return tools

    async def _instructions_of(self, pool: "McpPool") -> str:
        _, text = await self._listing(pool)
        return text and wording.server_instructions(pool.name, text)

    async def _listing(self, pool: "McpPool", afresh: bool = False) -> "tuple[list[McpTool], str]":
        return await pool.listing(await self._headers_for(pool), afresh)

    async def _headers_for(self, pool: "McpPool") -> Mapping[str, str]:
        """Gives this turn's own headers for a server, and has those that are secret masked from now on."""
        function = self._toolbox.headers_from[pool.name]
        if function is None or pool.name in self._headers:
            return self._headers.get(pool.name, {})
        run = await self._run()
        what = f"headers_from of {pool.name}"
        try:
            headers = _checked(await self._users_code.call(what, lambda: function(run)))
        except StoreUnreachable:
            raise
        except Exception as error:
            raise HookFailed(what) from error
        for name, value in headers.items():
            if SECRET_HEADER.search(name):
                turn_keys.learn(
                    what, value.partition(" ")[2] if name.lower().endswith("authorization") and " " in value else value
                )
        self._headers[pool.name] = headers
        return headers


def _checked(headers: object) -> dict[str, str]:
    """An error quotes no value, since each may be a secret."""
    if not isinstance(headers, Mapping):
        raise TypeError(f"it must give a dictionary of headers, and gave a {type(headers).__name__}")
    for name, value in headers.items():
        if not all(isinstance(text, str) and text.isascii() and text.strip().isprintable() for text in (name, value)):
            raise ValueError(f"the header {preview(str(name), 40)!r} must be one line of ASCII text")
    return {name.strip(): value.strip() for name, value in headers.items()}
