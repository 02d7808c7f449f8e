"""The configured models, behind the one `Model` that the loop talks to."""

import json
import uuid
from typing import Any

import aiohttp
from msgspec import Struct

from harness.agent.budget import Budget, Usage
from harness.agent.events import Emit, Wrote
from harness.agent.messages import Call, Message
from harness.agent.model import ModelError, Request, Tier
from harness.host.errors import describe
from harness.host.runtime import Runtime


class ModelConfig(Struct, frozen=True):
    provider: str = ""
    base_url: str = ""
    protocol: str = "chat"
    name: str = ""
    api_key: str = ""
    window: int = 128_000
    light: "ModelConfig | None" = None
    vision: "ModelConfig | None" = None
    fallback: "ModelConfig | None" = None


class Models:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._config = runtime.config.section("model", ModelConfig)
        self.budget = Budget(runtime)

    def window(self, tier: Tier) -> int:
        return self._config.window

    async def reply(self, request: Request, emit: Emit | None = None) -> Message:
        config = self._config
        if not config.base_url:
            raise ModelError("No model is set. Set [model] in config.toml.")
        name = config.light.name if config.light and request.tier == "light" else config.name
        self.budget.check()
        messages = [{"role": "system", "content": request.system}, *map(_sent, request.messages)]
        body: dict[str, Any] = {"model": name, "messages": messages, "stream": True}
        body["stream_options"] = {"include_usage": True}
        for tool in request.tools:
            function = {
                "name": tool.name,
                "description": tool.description,
                "parameters": tool.schema,
            }
            body.setdefault("tools", []).append({"type": "function", "function": function})
        url, headers = (
            f"{config.base_url}/chat/completions",
            {"Authorization": f"Bearer {config.api_key}"},
        )
        text, usage = "", Usage()
        calls: dict[int, list[str]] = {}
        try:
            async with self._runtime.http.session(url).post(
                url, json=body, headers=headers
            ) as response:
                if response.status != 200:
                    raise ModelError(f"{name}: {response.status} {await response.text()}")
                async for line in response.content:
                    if not line.startswith(b"data: {"):
                        continue
                    chunk = json.loads(line[6:])
                    if used := chunk.get("usage"):
                        usage = Usage(used["prompt_tokens"], used["completion_tokens"])
                    for choice in chunk.get("choices", ()):
                        if more := choice["delta"].get("content"):
                            text += more
                            if emit:
                                emit(Wrote(more))
                        for part in choice["delta"].get("tool_calls") or ():
                            call = calls.setdefault(part["index"], ["", ""])
                            call[0] += part["function"].get("name") or ""
                            call[1] += part["function"].get("arguments") or ""
        except aiohttp.ClientError as error:
            raise ModelError(describe(error)) from None
        self.budget.record(request.purpose, name, usage)
        made = tuple(Call(f"call_{uuid.uuid4().hex[:12]}", *call) for call in calls.values())
        return Message("assistant", text, calls=made)


def _sent(message: Message) -> dict[str, Any]:
    sent: dict[str, Any] = {"role": message.role, "content": message.content}
    if message.call_id:
        sent["tool_call_id"] = message.call_id
    for call in message.calls:
        function = {"name": call.name, "arguments": call.arguments}
        sent.setdefault("tool_calls", []).append(
            {"id": call.id, "type": "function", "function": function}
        )
    return sent
