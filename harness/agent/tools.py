"""Tools: typed async functions whose signature is the schema and whose docstring is the manual."""

import copy
import difflib
import inspect
import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, get_type_hints

import msgspec

from harness.agent.messages import Call, Message, Origin, Outside
from harness.host.errors import Problem


@dataclass(frozen=True)
class Context:
    """Where a call comes from. A tool that wants it takes it as its first parameter."""

    conversation: str
    origin: Origin
    errand: str
    """Shared by a turn and all that carry it on, as after a tap or an awaited mail."""
    call: Call
    history: Sequence[Message] = ()

    @property
    def marked(self) -> bool:
        """Whether the model had outside text before it when it made this call."""
        return any(message.marked for message in self.history)


@dataclass(frozen=True)
class Result:
    """What a tool returns when a plain `str` or `Outside` will not do. See `Message`."""

    text: str = ""
    outside: tuple[Outside, ...] = ()
    images: tuple[str, ...] = ()
    supersedes: str = ""
    derived: bool = False
    error: bool = False


class Park(Exception):
    """Raised by a tool to end the turn with no answer. The message is the call's result.

    Whoever parks a turn carries it on later, by submitting an event with the same errand.
    """


Output = str | Outside | Result


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    schema: dict[str, Any]
    run: Callable[[Context], Awaitable[Output]]
    reads: bool
    """It changes nothing, so it may run beside other reads, and again after a crash."""
    cue: str = ""
    """If set, it is offered only while a message that the model sees holds this text."""

    @classmethod
    def of(cls, function: Callable[..., Awaitable[Output]], *, reads: bool = False) -> Self:
        """Derive a tool from a function. Raises `TypeError` if a model could not use it."""
        name, manual = function.__name__, inspect.getdoc(function)
        hints = get_type_hints(function, include_extras=True)
        parameters = list(inspect.signature(function).parameters.values())
        if not (manual and inspect.iscoroutinefunction(function)):
            raise TypeError(f"tool {name} must be async and have a docstring")
        if untyped := [p.name for p in parameters if p.name not in hints]:
            raise TypeError(f"tool {name} has untyped parameters: {untyped}")
        wants_context = bool(parameters) and hints[parameters[0].name] is Context
        fields = [
            (p.name, hints[p.name], msgspec.NODEFAULT if p.default is p.empty else p.default)
            for p in parameters[wants_context:]
        ]
        shape = msgspec.defstruct(name, fields, kw_only=True, forbid_unknown_fields=True)
        root = msgspec.json.schema(shape)
        schema = _plain(root, root["$defs"])

        async def run(context: Context) -> Output:
            try:
                given = msgspec.json.decode(context.call.arguments.strip() or "{}")
                if isinstance(given, dict):  # Models write null for "not given".
                    given = {key: value for key, value in given.items() if value is not None}
                arguments = msgspec.structs.asdict(msgspec.convert(given, shape, strict=False))
            except msgspec.DecodeError as error:
                expected = msgspec.json.encode(schema).decode()
                raise Problem(f"Bad arguments: {error}. Send JSON that fits {expected}") from None
            return await function(*[context][:wants_context], **arguments)

        return cls(name, " ".join(manual.split()), schema, run, reads)


def _plain(schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    """The schema without references, titles or nulls: some vendors refuse them, all charge."""
    schema = dict(schema)
    if reference := schema.pop("$ref", None):
        schema |= definitions[reference.rpartition("/")[2]]
    if choices := schema.pop("anyOf", None):
        choices = [_plain(choice, definitions) for choice in choices if choice != {"type": "null"}]
        schema |= choices[0] if len(choices) == 1 else {"anyOf": choices}
    if "properties" in schema:
        schema["properties"] = {k: _plain(v, definitions) for k, v in schema["properties"].items()}
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            schema[key] = _plain(schema[key], definitions)
    if "enum" in schema and all(isinstance(choice, str) for choice in schema["enum"]):
        schema["type"] = "string"
    empty: tuple[object, ...] = (None, "", (), [])
    return {
        key: value
        for key, value in schema.items()
        if key not in ("title", "$defs") and value is not False and value not in empty
    }


@dataclass
class Family:
    """Tools that cost the prompt one line until the model asks for them."""

    name: str
    summary: str
    tools: list[Tool] = field(default_factory=list)
    guide: str = ""
    """Told to the model when it loads them."""
    discover: Callable[[], Awaitable[list[Tool]]] | None = None
    """Finds the tools, where that takes a connection."""
    outside: bool = False
    """Someone else described the tools: loading them marks the context, and no other sees them."""


class Toolbox:
    def __init__(self, *tools: Tool) -> None:
        self.always: dict[str, Tool] = {}
        self.families: dict[str, Family] = {}
        self._allowed: Callable[[Tool], bool] = lambda tool: True
        self._loader = Tool.of(self.load_tools, reads=True)
        self.add(*tools)

    def only(self, allowed: Callable[[Tool], bool]) -> Self:
        """A view in which the other tools do not exist."""
        view = copy.copy(self)
        view._allowed = lambda tool: self._allowed(tool) and allowed(tool)
        return view

    def plus(self, *tools: Tool) -> Self:
        """A view that also offers these."""
        view = copy.copy(self)
        view.always = self.always | {tool.name: tool for tool in tools}
        return view

    def add(self, *tools: Tool) -> None:
        """Offer these on every call. Each is paid for each time, so prefer a family."""
        self._check(tools)
        self.always |= {tool.name: tool for tool in tools}

    def add_family(self, family: Family) -> None:
        self._check(family.tools)
        self.families[family.name] = family
        listing = "; ".join(f"{each.name}: {each.summary}" for each in self.families.values())
        description = f"{self._loader.description} {listing}"
        self.always[self._loader.name] = replace(self._loader, description=description)

    def all(self) -> dict[str, Tool]:
        groups = (self.always.values(), *(family.tools for family in self.families.values()))
        return {tool.name: tool for group in groups for tool in group if self._allowed(tool)}

    def offered(self, history: Sequence[Message]) -> list[Tool]:
        """The tools to send: a family stays loaded while the context shows it in use."""
        calls = [call for message in history for call in message.calls]
        used = {call.name for call in calls}
        loads = "".join(call.arguments for call in calls if call.name == "load_tools")
        tools = [
            tool
            for tool in self.always.values()
            if not tool.cue or any(tool.cue in message.text for message in history)
        ]
        for family in self.families.values():
            if family.outside and not any(message.marked for message in history):
                continue
            if f'"{family.name}"' in loads or any(tool.name in used for tool in family.tools):
                tools += family.tools
        return list(filter(self._allowed, tools))

    def find(self, name: str) -> Tool:
        tools = self.all()
        if name not in tools:
            near = difflib.get_close_matches(name, tools, 3) or [t.name for t in self.offered([])]
            raise Problem(f"There is no tool {name!r}. Try: {', '.join(near)}.")
        return tools[name]

    async def load_tools(self, family: str) -> str | Outside:
        """Load a family of further tools. Families:"""
        if not (found := self.families.get(family)):
            raise Problem(f"There is no family {family!r}. Try: {', '.join(self.families)}.")
        if found.discover:
            found.tools = await found.discover()
        loaded = f"Loaded: {', '.join(tool.name for tool in found.tools)}.\n{found.guide}".strip()
        return Outside(family, loaded) if found.outside else loaded

    def _check(self, tools: Iterable[Tool]) -> None:
        taken = set(self.all())
        for tool in tools:
            if tool.name in taken or not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", tool.name):
                raise TypeError(f"the tool name {tool.name!r} is taken or not allowed")
            taken.add(tool.name)
