"""`pa mcp`."""

import importlib.util

import click

from harness.host.errors import Problem
from pa.client import connect


@click.command()
def mcp() -> None:
    """Serve memory search, taste and project notes over MCP, on standard input and output.

    It only reads, and gives out nothing private and no chat message. The hub need not be running.
    """
    if not importlib.util.find_spec("mcp"):
        from pa.mcp.connection import NO_SDK

        raise Problem(NO_SDK())
    from mcp.server import MCPServer
    from mcp.server.mcpserver.exceptions import ToolError
    from mcp_types import ToolAnnotations

    async def ask(name: str, **arguments: object) -> str:
        # A connection for each call: one that lasted would keep the hub from starting.
        try:
            async with connect() as client:
                return str(await client.call(f"shared.{name}", **arguments))
        except Problem as problem:
            raise ToolError(str(problem)) from None

    server = MCPServer("pa", instructions="The long-term memory of your user's personal agent.")
    reads = ToolAnnotations(read_only_hint=True, open_world_hint=False)
    tool = server.tool(annotations=reads, structured_output=False)

    @tool
    async def search_memory(query: str, limit: int = 10) -> str:
        """Search what is known of the user, by keywords in English or Chinese."""
        return await ask("search", query=query, limit=limit)

    @tool
    async def taste() -> str:
        """How the user likes things done, and lessons from earlier work. Read it before a task."""
        return await ask("taste")

    @tool
    async def project_notes(project: str = "") -> str:
        """The notes on a project. With no name, which projects have notes."""
        return await ask("notes", project=project)

    server.run()
