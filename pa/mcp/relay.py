"""The MCP client, in a process of its own because the SDK is as large as the hub.

It reads lines of JSON: how to connect, then `null` to list the tools or `[name, arguments]` to call
one. It answers each request with a line, and ends when its input does or its server fails.
"""

import asyncio
import contextlib
import json
import os
import sys
from typing import Any

import httpx2
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp_types import CONNECTION_CLOSED, REQUEST_TIMEOUT


async def relay(setup: dict[str, Any]) -> None:
    async with contextlib.AsyncExitStack() as stack:
        server: Any
        if setup["url"]:
            http = httpx2.AsyncClient(
                headers=setup["values"], proxy=setup["proxy"], timeout=setup["seconds"]
            )
            await stack.enter_async_context(http)
            server = streamable_http_client(setup["url"], http_client=http)
        else:
            command, *args = setup["argv"]
            env = {**os.environ, **setup["values"]}
            server = StdioServerParameters(command=command, args=args, env=env, cwd=setup["folder"])
        # A result that misses its own schema is still worth reading, and the call has had its effect.
        client = Client(
            server, read_timeout_seconds=setup["seconds"], cache=None, validate_tool_results=False
        )
        await stack.enter_async_context(client)
        while line := await asyncio.to_thread(sys.stdin.readline):
            request = json.loads(line)
            answer = await (_call(client, *request) if request else _tools(client))
            print(json.dumps(answer), flush=True)


async def _tools(client: Client) -> list[dict[str, Any]]:
    pages = [await client.list_tools()]
    while cursor := pages[-1].next_cursor:
        pages.append(await client.list_tools(cursor=cursor))
    return [
        {
            "name": tool.name,
            "description": tool.description or "",
            "schema": tool.input_schema,
            "hinted": bool(tool.annotations and tool.annotations.read_only_hint),
        }
        for page in pages
        for tool in page.tools
    ]


async def _call(client: Client, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    try:
        result = await client.call_tool(name, arguments)
    except MCPError as error:
        if error.code in (CONNECTION_CLOSED, REQUEST_TIMEOUT):
            raise
        return {"text": error.message, "error": True}
    texts, images = [], []
    for part in result.content:
        if part.type == "text":
            texts.append(part.text)
        elif part.type == "image":
            images.append((part.mime_type, part.data))
        elif part.type == "resource_link":
            texts.append(f"{part.name}: {part.uri}")
        else:
            inner = getattr(part, "resource", None)
            texts.append(getattr(inner, "text", f"[Binary {part.type}, left out.]"))
    if not texts and result.structured_content is not None:
        texts.append(json.dumps(result.structured_content, ensure_ascii=False))
    return {"text": "\n".join(texts), "images": images, "error": result.is_error}


def _main() -> None:
    # Not `asyncio.run`, which after a failure would wait for the thread that reads our input.
    try:
        asyncio.new_event_loop().run_until_complete(relay(json.loads(sys.stdin.readline())))
    except Exception as error:
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        print(f"{type(error).__name__}: {error}", file=sys.stderr, flush=True)
    os._exit(0)


if __name__ == "__main__":
    _main()
