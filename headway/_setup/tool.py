"""Turns a typed function into a tool."""

import inspect
import re
import threading
from collections.abc import Awaitable, Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial, update_wrapper
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar, get_args, overload

from headway._setup import foreign
from headway._types.errors import InvalidInput, parse, unknown
from headway._types.settings import YEAR, ActionType, Approval, Contract, Effect, ToolSpec

P = ParamSpec("P")
R = TypeVar("R")
Normalizer = Callable[[dict[str, Any]], dict[str, Any]]

NeedsApproval = Callable[["Call", dict[str, Any]], object]
Reconcile = Callable[..., Any]

NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
DEFAULT_TIMEOUT = 300


@dataclass(frozen=True)
class Run:
    """The turn that a hook, or another function of yours, is called for. A tool has it as `Call.run`.

    Attributes:
        turn_id: The turn's id.
        conversation_id: The id of its conversation.
        agent: The name of the turn's agent.
        context: The JSON that the turn was started with. The model never sees it.
        labels: The turn's labels.
        deps: What the worker was given as `deps`.
        owner: The conversation's owner, if it has one.
    """

    turn_id: str
    conversation_id: str
    agent: str
    context: Any = None
    labels: Mapping[str, str] = field(default_factory=dict)
    deps: Any = None
    _messages: Callable[[], Awaitable[list[dict[str, Any]]]] | None = field(default=None, repr=False, compare=False)
    owner: str | None = None

    async def messages(self) -> list[dict[str, Any]]:
        """The conversation since its last compaction, as OpenAI chat messages without their files.

        For a function that gives instructions, it ends with the turn's own message. For a tool, it holds the reply that
        made the call. Await it from an async function.
        """
        return await self._messages() if self._messages else []


@dataclass(frozen=True)
class Call:
    """One call of a tool. A tool gets it by having a parameter of this type, which the model never sees.

    Attributes:
        key: The idempotency key. It is the same on every attempt at this call, and different for every other call.
        turn_id: The id of the turn that made the call.
        conversation_id: The id of that turn's conversation.
        workspace: The agent's workspace, as an absolute path.
        context: The JSON that the turn was started with. The model never sees it.
        cancelled: An event that is set on cancellation or time-out. A thread cannot be stopped from outside, so a slow
            sync tool should watch it.
        approved: Whether a person has approved this call.
        approved_by: Whom the approval named. headway records the name, and does not check it.
        deps: What the worker was given as `deps`.
        token: The secret with which `Client.complete` gives this call its result, if the tool returns `Deferred`. It is
            the same on every attempt, and is masked wherever headway would store or show it.
        owner: The conversation's owner, if it has one.

    The fields whose names begin with an underscore are for headway's built-in tools.
    """

    key: str
    turn_id: str
    conversation_id: str
    workspace: Path
    context: Any = None
    cancelled: threading.Event = field(default_factory=threading.Event)
    approved_by: str | None = None
    deps: Any = None
    approved: bool = False
    token: str = field(default="", repr=False)
    owner: str | None = None
    _run: Run | None = field(default=None, repr=False)
    _progress: Callable[[str], None] = field(default=lambda _: None, repr=False)
    _guards_secrets: bool = field(default=False, repr=False)
    _own_files: Any = field(default=None, repr=False)
    _secret_variables: frozenset[str] = field(default=frozenset(), repr=False)
    _catalogue: Any = field(default=None, repr=False)
    _timeout: float = field(default=DEFAULT_TIMEOUT, repr=False)

    @property
    def run(self) -> Run:
        """The turn that the call belongs to, as your other functions are given it."""
        return self._run or Run(self.turn_id, self.conversation_id, "", self.context, deps=self.deps, owner=self.owner)

    def progress(self, text: str) -> None:
        """Send `text` as a `progress` event to whoever follows the turn. It never waits, and no model sees it."""
        self._progress(str(text))


class Tool(Generic[P, R]):
    """A function that an agent may call. Make one with `@headway.tool` or `Tool.from_schema`.

    Your own code can still call it like the plain function, with no validation, approval or time-out.

    Attributes:
        name: What the model calls it.
    """

    def __init__(
        self,
        function: Callable[P, R],
        contract: Contract,
        name: str | None = None,
        normalize: Normalizer | None = None,
        action_type: ActionType | None = None,
        _needs_approval: NeedsApproval | None = None,
        _reconcile: Reconcile | None = None,
        _spec: ToolSpec | None = None,
    ) -> None:
        update_wrapper(self, function)
        self.name = name or _name_of(function)
        self._function = function
        self._contract = contract
        self._normalize = normalize
        self._action_type = action_type
        self._needs_approval = _needs_approval
        self._reconcile = _reconcile
        self._spec = _spec  # Set if the schema was given, and is not read from the function.
        if not NAME.fullmatch(self.name):
            raise InvalidInput(
                f"the tool name {self.name!r} must be 1 to 64 of a-z, A-Z, 0-9, _ and -; give it another name"
            )

    @staticmethod
    def from_schema(
        name: str,
        description: str,
        schema: Mapping[str, Any],
        function: Callable[..., R],
        *,
        effect: Effect = "write",
        approval: Approval | NeedsApproval = "never",
        reconcile: Reconcile | None = None,
        normalize: Normalizer | None = None,
        action_type: str | None = None,
        timeout: float | timedelta = DEFAULT_TIMEOUT,
    ) -> "Tool[..., R]":
        """Make a tool whose arguments a JSON schema describes. The other options are those of `headway.tool`.

        Args:
            name: What the model calls it.
            description: What the model is told that it does.
            schema: A JSON schema of type "object". Each call is validated against it, and its defaults are filled in.
            function: A sync or async function, which gets the arguments by keyword, as plain JSON. A parameter of
                type `headway.Call` gets the call.

        Returns:
            The tool, for an agent's `tools`.

        Raises:
            InvalidInput: An option cannot be used. The schema is checked when a worker loads the tool.
        """
        if not (isinstance(name, str) and name and isinstance(schema, Mapping) and callable(function)):
            raise InvalidInput("Tool.from_schema takes a name, a description, a schema as a dictionary, and a function")
        made = tool(
            name=name,
            effect=effect,
            approval=approval,
            reconcile=reconcile,
            normalize=normalize,
            action_type=action_type,
            timeout=timeout,
        )(function)
        fields = {"name": name, "description": description or "", "parameters": deepcopy(dict(schema))}
        made._spec = parse(ToolSpec, fields, f"the tool {name}")
        return made

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> "Tool[..., R]":
        """As a method, it is bound like any other. So are its companions that take `self`."""
        needs_no_instance = isinstance(self._function, classmethod | staticmethod)
        if (instance is None and not needs_no_instance) or not hasattr(self._function, "__get__"):
            return self

        def bound(function: Any) -> Any:
            takes_self = inspect.isfunction(function) and [*inspect.signature(function).parameters][:1] == ["self"]
            binds = takes_self or isinstance(function, classmethod | staticmethod)
            return function.__get__(instance, owner) if binds else function

        normalize, needs_approval, reconcile = map(bound, (self._normalize, self._needs_approval, self._reconcile))
        method = self._function.__get__(instance, owner)
        action_type = self._action_type
        return Tool(method, self._contract, self.name, normalize, action_type, needs_approval, reconcile, self._spec)


def as_written(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function that has the hints and the docstring, behind a `partial` or a callable object."""
    while isinstance(function, partial | Tool):
        function = function.func if isinstance(function, partial) else function._function
    is_an_object = not (inspect.isroutine(function) or inspect.isclass(function) or hasattr(function, "__wrapped__"))
    return function.__call__ if is_an_object else function  # type: ignore[operator]


def as_tool(function: Callable[..., Any]) -> Tool[..., Any]:
    """Gives any function as a tool. A `partial` of a tool keeps that tool's effect and its need for approval."""
    if isinstance(function, partial) and isinstance(whole := function.func, Tool):
        if whole._spec:
            raise InvalidInput(
                f"{whole.name} has its own schema; give Tool.from_schema a partial of the function instead"
            )
        fixed = inspect.signature(whole._function).bind_partial(*function.args, **function.keywords).arguments
        needs = whole._needs_approval
        reconcile = whole._reconcile
        if reconcile:
            known = inspect.signature(reconcile).parameters
            reconcile = partial(reconcile, **{name: value for name, value in fixed.items() if name in known})
        return Tool(
            partial(whole._function, *function.args, **function.keywords),
            whole._contract,
            whole.name,
            whole._normalize,
            whole._action_type,
            needs and (lambda call, arguments: needs(call, fixed | arguments)),
            reconcile,
        )
    return function if isinstance(function, Tool) else tool(function)


def _name_of(function: Callable[..., Any]) -> str:
    if isinstance(function, partial) and not hasattr(function, "__name__"):
        return _name_of(function.func)
    return getattr(function, "__name__", "") or re.sub(r"(?<=[a-z\d])(?=[A-Z])", "_", type(function).__name__).lower()


@overload
def tool(function: Callable[P, R], /) -> Tool[P, R]: ...
@overload
def tool(
    *,
    effect: Effect = ...,
    approval: Approval | NeedsApproval = ...,
    reconcile: Reconcile | None = ...,
    normalize: Normalizer | None = ...,
    action_type: str | None = ...,
    timeout: float | timedelta = ...,
    name: str | None = ...,
) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(
    function: Callable[P, R] | None = None,
    /,
    *,
    effect: Effect = "write",
    approval: Approval | NeedsApproval = "never",
    reconcile: Reconcile | None = None,
    normalize: Normalizer | None = None,
    action_type: str | None = None,
    timeout: float | timedelta = DEFAULT_TIMEOUT,
    name: str | None = None,
) -> Tool[P, R] | Callable[[Callable[P, R]], Tool[P, R]]:
    """Make a sync or async function a tool. Its type hints and docstring are its schema.

    Args:
        function: The function, when this is used as a bare `@tool`.
        effect: What it does to the world. A "read", a "poll" (a check that is meant to be repeated) and an
            "idempotent" tool may run again after a crash. A "write" does not, unless `reconcile` allows it.
        approval: Which calls a person must approve: "never", "always", "repeat" for an identical second call in a
            turn, or those for which a function of the `Call` and the arguments is true.
        reconcile: Asked what became of a `write` whose answer was lost. It takes the tool's arguments, and gives the
            result if the write happened, or None if it surely did not.
        normalize: Takes the validated arguments as a dictionary, and returns them in a standard form. The repeat
            detector then sees that calls with the paths "./a.py" and "a.py", for example, are the same call.
        action_type: A name such as "deploy". The repeat detector counts together the failures of all the tools that
            have the same one. By default it is worked out from each call.
        timeout: Seconds that one call may take.
        name: What the model calls it, if not the function's name.

    Returns:
        The `Tool` or, if only options are given, a decorator that makes one.

    Raises:
        InvalidInput: An option or the name cannot be used, or the function is another framework's tool. The type hints
            are checked when a worker loads the tool.
    """
    condition = approval if callable(approval) else None
    rule = "never" if callable(approval) else approval
    if not (reconcile is None or callable(reconcile)):
        raise InvalidInput("reconcile must be a function")
    for what, value, known in (
        ("effect", effect, get_args(Effect)),
        ("approval", rule, get_args(Approval)),
        ("action_type", action_type or "unknown", [kind.value for kind in ActionType]),
    ):
        if value not in known:
            raise InvalidInput(unknown(what, str(value), known))
    seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
    if not 0 < seconds <= YEAR:
        raise InvalidInput("a tool's timeout is a positive number of seconds, up to a year")

    def define(function: Callable[P, R]) -> Tool[P, R]:
        foreign.refuse(function)
        contract = Contract.model_validate({"effect": effect, "approval": rule, "timeout": seconds})
        action = ActionType(action_type) if action_type else None
        return Tool(function, contract, name, normalize, action, condition, reconcile)

    return define(function) if function else define
