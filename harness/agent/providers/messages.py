"""Anthropic Messages."""

from typing import Any

import msgspec

from harness.agent.budget import Usage
from harness.agent.providers.draft import Draft, PartCall
from harness.agent.providers.faults import Fault, refusal
from harness.agent.providers.history import Entry, Prompt, weave

PATH = "/messages"
MAX_TOKENS = 16_384
BREAKPOINT = {"cache_control": {"type": "ephemeral"}}


def body(prompt: Prompt) -> dict[str, Any]:
    messages: list[dict[str, Any]] = []
    for entry in prompt.entries:
        role = "assistant" if entry.role == "assistant" else "user"
        if messages and messages[-1]["role"] == role:
            messages[-1]["content"] += _blocks(entry)
        else:
            messages.append({"role": role, "content": _blocks(entry)})
    # The end of this request, to be stored, and the end of the last, to be found however much
    # came since. A lone question is never sent again, and storing it would only cost more.
    if prompt.tools or len(messages) > 1:
        for message in messages[-3::2] if len(messages) > 2 else messages:
            message["content"][-1] |= BREAKPOINT
    tools = [
        {"name": t.name, "description": t.description, "input_schema": t.schema}
        for t in prompt.tools
    ]
    return {
        "tools": tools or None,
        "system": [{"type": "text", "text": prompt.system} | BREAKPOINT] if prompt.system else None,
        "messages": messages,
        "max_tokens": prompt.max_tokens or MAX_TOKENS,
    }


def _blocks(entry: Entry) -> list[dict[str, Any]]:
    if entry.role == "tool":
        result = {"type": "tool_result", "tool_use_id": entry.call_id, "content": entry.text}
        return [{**result, "is_error": True} if entry.error else result]
    text = [{"type": "text", "text": entry.text}] if entry.text else []
    if entry.role == "user":
        sources = ({"type": "base64", "media_type": p.kind, "data": p.data} for p in entry.images)
        return [*text, *({"type": "image", "source": source} for source in sources)]
    calls = [
        {"type": "tool_use", "id": call.id, "name": call.name, "input": msgspec.Raw(call.arguments)}
        for call in entry.calls
    ]
    return weave(entry.native, text, calls)


class Reader:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._layout: list[tuple[str, dict[str, Any]]] = []
        self._blocks: dict[int, dict[str, Any]] = {}
        self._calls: dict[int, PartCall] = {}
        self._counts: dict[str, Any] = {}

    def read(self, event: dict[str, Any]) -> None:
        draft = self._draft
        match event.get("type"):
            case "message_start":
                self._count(event["message"])
            case "content_block_start":
                self._start(event["index"], event["content_block"])
            case "content_block_delta":
                self._add(event["index"], event["delta"])
            case "message_delta":
                self._count(event)
                reason = event["delta"].get("stop_reason")
                if reason == "model_context_window_exceeded":
                    raise Fault("overflow", reason)
                draft.ended, draft.truncated = bool(reason), reason == "max_tokens"
                draft.declined = reason == "refusal"
            case "message_stop":
                draft.ended = True
            case _ if event.get("error"):
                raise refusal(200, event)

    def _start(self, index: int, block: dict[str, Any]) -> None:
        self._blocks[index] = block
        if block["type"] == "text":
            self._layout.append(("text", {}))
            self._draft.write(block.get("text") or "")
        elif block["type"] == "tool_use":
            self._layout.append(("call", {}))
            call = self._calls[index] = PartCall(block.get("id") or "", block["name"])
            call.add(block.get("input"))
            self._draft.calls.append(call)
        elif block["type"] in ("thinking", "redacted_thinking"):
            self._layout.append(("reasoning", block))
            self._draft.native = self._layout

    def _add(self, index: int, delta: dict[str, Any]) -> None:
        if delta["type"] == "text_delta":
            self._draft.write(delta["text"])
        elif delta["type"] == "input_json_delta" and index in self._calls:
            self._calls[index].add(delta["partial_json"])
        elif (key := delta["type"].removesuffix("_delta")) in ("thinking", "signature"):
            self._blocks[index][key] = (self._blocks[index].get(key) or "") + delta[key]

    def _count(self, holder: dict[str, Any]) -> None:
        self._counts |= {key: count for key, count in (holder.get("usage") or {}).items() if count}
        fresh, written, cached, caching = (
            self._counts.get(f"{kind}_tokens", 0)
            for kind in ("input", "output", "cache_read_input", "cache_creation_input")
        )
        self._draft.usage = Usage(fresh + cached + caching, written, cached, caching)
