"""Offers each configured MCP server as a family of tools, and the memory to `pa mcp`."""

import hashlib
import json
import re
from fnmatch import fnmatchcase
from typing import Any

import msgspec
from msgspec import Struct

from harness.agent.messages import Outside
from harness.agent.tools import Context, Family, Result, Tool
from harness.host import paths
from harness.host.errors import Problem
from harness.host.language import Text
from pa.hub import Hub
from pa.markdown import escaped
from pa.mcp.connection import Connection
from pa.mcp.schemas import portable
from pa.mcp.settings import ServerConfig
from pa.mcp.sharing import Sharing
from pa.memory.memory import Memory
from pa.policy import Permit
from pa.vault import Vault

NAME = re.compile(r"(?!.*__)[A-Za-z0-9_-]{1,24}")
MOST_TOOLS, LONGEST_DESCRIPTION, LONGEST_RESULT, LONGEST_ON_CARD = 100, 2_000, 300_000, 20_000
IMAGES = {f"image/{kind}": kind for kind in ("png", "jpeg", "gif", "webp")}

BAD_NAME = Text(
    "needs a name of up to 24 English letters, digits, - or single _.",
    "的名称须由英文字母、数字、- 或单个 _ 组成，最多 24 个字符。",
)
ONE_WAY = Text("needs either command or url.", "须设置 command 或 url 中的一个。")
TOO_MANY = Text(
    "{name} has over {most} tools. Choose some with `tools` under [mcp.{name}].",
    "{name} 的工具超过 {most} 个。请在 [mcp.{name}] 中用 tools 选择一部分。",
)
RUN = Text("Run this tool of {name}?", "运行 {name} 的这个工具吗？")
TOOLS = Text("{count} tools", "{count} 个工具")


class _Listed(Struct, frozen=True):
    name: str
    description: str
    schema: dict[str, Any]
    hinted: bool
    """The server says that it only reads."""


class _Answer(Struct, frozen=True):
    text: str
    images: list[tuple[str, bytes]] = []
    error: bool = False


class Server:
    def __init__(self, hub: Hub, name: str, config: ServerConfig, connection: Connection) -> None:
        self._hub, self._name, self._config, self._connection = hub, name, config, connection
        self._key = f"mcp.tools:{name}:{_digest(repr((config.command, config.args, config.url)))}"
        # After a restart a conversation may still have the family loaded.
        known = self._tools(msgspec.convert(hub.db.get(self._key, []), list[_Listed]))
        about = config.about or f"tools of {name}"
        self.family = Family(f"mcp_{name}", about, known, discover=self._discover, outside=True)

    async def check(self) -> str:
        return TOOLS(count=len(await self._discover()))

    async def _discover(self) -> list[Tool]:
        listed = await self._connection.ask(None, list[_Listed])
        if len(tools := self._tools(listed)) > MOST_TOOLS:
            raise Problem(TOO_MANY(name=self._name, most=MOST_TOOLS))
        self._hub.db.set(self._key, msgspec.to_builtins(listed))
        return tools

    def _tools(self, listed: list[_Listed]) -> list[Tool]:
        wanted = {each.name: each for each in listed if _among(each.name, self._config.tools)}
        return [*map(self._tool, wanted.values())]

    def _tool(self, listed: _Listed) -> Tool:
        config = self._config
        reads = _among(listed.name, config.read_only) or (config.believe_hints and listed.hinted)

        async def run(context: Context) -> Result:
            arguments = _arguments(context)
            if not reads:
                self._hub.policy.require(context, self._permit(listed.name, arguments))
            return await self._call(listed.name, arguments)

        name = f"mcp_{self._name}__{listed.name}"
        if (clean := re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]) != name:
            name = f"{clean[:55]}_{_digest(name)}"
        description = self._hub.secrets.scrub(listed.description)[:LONGEST_DESCRIPTION]
        return Tool(name, description or name, portable(listed.schema), run, reads)

    def _permit(self, tool: str, arguments: dict[str, Any]) -> Permit:
        details = f"{tool}\n{json.dumps(arguments, ensure_ascii=False, indent=1)}"
        if len(details) > LONGEST_ON_CARD:
            raise Problem(f"The owner must read this: keep it under {LONGEST_ON_CARD} characters.")
        return Permit("mcp", RUN(name=escaped(self._name)), details, (f"{self._name}/{tool}",))

    async def _call(self, tool: str, arguments: dict[str, Any]) -> Result:
        try:
            answer = await self._connection.ask([tool, arguments], _Answer)
        except Problem as problem:
            raise Problem(f"{problem} If the call began, it may have had its effect.") from None
        images = tuple(
            str(paths.save(self._hub.workspace, "downloads", f"{self._name}.{IMAGES[kind]}", data))
            for kind, data in answer.images
            if kind in IMAGES
        )
        text = answer.text[:LONGEST_RESULT] + "\n[Cut.]" * (len(answer.text) > LONGEST_RESULT)
        # Not `foreign`: a server may well hand back what the model stored there.
        outside = Outside(f"the MCP server {self._name}", "\n".join((text, *images)))
        return Result(outside=(outside,), images=images, error=answer.error)


def _arguments(context: Context) -> dict[str, Any]:
    try:
        return msgspec.json.decode(context.call.arguments.strip() or "{}", type=dict[str, Any])
    except msgspec.DecodeError as error:
        raise Problem(f"Bad arguments: {error}. Send a JSON object.") from None


def _among(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def install(hub: Hub, memory: Memory, vault: Vault) -> None:
    hub.api |= Sharing(memory).api()
    for name, config in hub.config.section("mcp", dict[str, ServerConfig]).items():
        if not NAME.fullmatch(name):
            raise hub.config.problem(f"mcp.{name}", BAD_NAME())
        if bool(config.command) == bool(config.url):
            raise hub.config.problem(f"mcp.{name}", ONE_WAY())
        connection = Connection(hub, vault, name, config)
        server = Server(hub, name, config, connection)
        hub.tools.add_family(server.family)
        hub.health.watch(connection.label, check=server.check)
        hub.closers.append(connection.stop)
