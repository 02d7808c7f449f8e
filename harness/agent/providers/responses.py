"""OpenAI Responses, with nothing stored at the vendor."""

from typing import Any

from harness.agent.budget import Usage
from harness.agent.providers.draft import Draft, PartCall
from harness.agent.providers.faults import refusal
from harness.agent.providers.history import Entry, Prompt, weave

PATH = "/responses"


def body(prompt: Prompt) -> dict[str, Any]:
    # Strict is the default here, and would make every optional argument a required one.
    function = {"type": "function", "strict": False}
    tools = [
        function | {"name": t.name, "description": t.description, "parameters": t.schema}
        for t in prompt.tools
    ]
    return {
        "tools": tools or None,
        "instructions": prompt.system or None,
        "input": [item for entry in prompt.entries for item in _items(entry)],
        "max_output_tokens": prompt.max_tokens,
        "store": False,
        "include": ["reasoning.encrypted_content"],
    }


def _items(entry: Entry) -> list[dict[str, Any]]:
    if entry.role == "tool":
        return [{"type": "function_call_output", "call_id": entry.call_id, "output": entry.text}]
    if entry.role == "user":
        images = (
            {"type": "input_image", "image_url": p.url, "detail": "auto"} for p in entry.images
        )
        return [{"role": "user", "content": [{"type": "input_text", "text": entry.text}, *images]}]
    part = {"type": "output_text", "text": entry.text, "annotations": []}
    text = [{"type": "message", "role": "assistant", "content": [part]}] if entry.text else []
    calls = [
        {"type": "function_call", "call_id": c.id, "name": c.name, "arguments": c.arguments}
        for c in entry.calls
    ]
    return weave(entry.native, text, calls)


class Reader:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._layout: list[tuple[str, dict[str, Any]]] = []
        self._streamed = False

    def read(self, event: dict[str, Any]) -> None:
        match event.get("type"):
            case "response.output_text.delta" | "response.refusal.delta":
                self._streamed = True
                self._draft.write(event["delta"])
            case "response.output_item.done":
                self._add(event["item"])
            case "response.completed" | "response.incomplete":
                self._end(event["response"])
            case "response.failed":
                raise refusal(200, event["response"].get("error") or "failed")
            case kind if kind == "error" or event.get("error"):
                raise refusal(200, event)

    def _add(self, item: dict[str, Any]) -> None:
        draft = self._draft
        shell = {key: item[key] for key in ("id", "status", "phase") if item.get(key)}
        if item["type"] == "message":
            self._layout.append(("text", shell))
            if not self._streamed:
                draft.write("".join(part.get("text", "") for part in item["content"]))
        elif item["type"] == "function_call":
            self._layout.append(("call", shell))
            draft.calls.append(PartCall(item.get("call_id") or "", item["name"]))
            draft.calls[-1].add(item.get("arguments"))
        elif item["type"] == "reasoning" and (item.get("encrypted_content") or item.get("content")):
            self._layout.append(("reasoning", item))
            draft.native = self._layout

    def _end(self, response: dict[str, Any]) -> None:
        draft = self._draft
        if not self._layout:
            for item in response.get("output") or ():
                self._add(item)
        reason = (response.get("incomplete_details") or {}).get("reason")
        draft.ended, draft.truncated = True, reason == "max_output_tokens"
        draft.declined = reason == "content_filter"
        usage = response.get("usage") or {}
        details = usage.get("input_tokens_details") or {}
        draft.usage = Usage(
            *(usage.get(key) or 0 for key in ("input_tokens", "output_tokens")),
            *(details.get(key) or 0 for key in ("cached_tokens", "cache_write_tokens")),
        )
