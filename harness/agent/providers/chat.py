"""Chat Completions, with the fields that each vendor has added to it."""

from typing import Any

from harness.agent.budget import Usage
from harness.agent.providers.draft import Draft, PartCall
from harness.agent.providers.faults import refusal
from harness.agent.providers.history import Entry, Prompt

PATH = "/chat/completions"
UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
"""What Gemini accepts on a call that it did not make."""


def body(prompt: Prompt) -> dict[str, Any]:
    system = [{"role": "system", "content": prompt.system}] if prompt.system else []
    tools = [
        {
            "type": "function",
            "function": {"name": t.name, "description": t.description, "parameters": t.schema},
        }
        for t in prompt.tools
    ]
    # Claude behind OpenRouter caches only when asked to.
    cache = {"type": "ephemeral"} if prompt.model.startswith("anthropic/") and tools else None
    return {
        "tools": tools or None,
        "messages": [*system, *(_message(entry, prompt) for entry in prompt.entries)],
        "max_tokens": prompt.max_tokens,
        "stream_options": {"include_usage": True},
        "cache_control": cache,
    }


def _message(entry: Entry, prompt: Prompt) -> dict[str, Any]:
    message: dict[str, Any] = {"role": entry.role, "content": entry.text}
    if entry.role == "tool":
        message["tool_call_id"] = entry.call_id
    elif entry.images:
        images = [{"type": "image_url", "image_url": {"url": each.url}} for each in entry.images]
        message["content"] = [{"type": "text", "text": entry.text}, *images]
    elif entry.role == "assistant":
        message |= entry.native or {}
        extras = message.pop("extras", {})
        if "reasoning_content" in prompt.needs and not message.get("reasoning_content"):
            message["reasoning_content"] = " "  # Kimi takes an empty one for a missing one.
        if "thought_signature" in prompt.needs and not extras:
            extras = {"0": UNSIGNED}
        for index, call in enumerate(entry.calls):
            function = {"name": call.name, "arguments": call.arguments}
            sent = {"id": call.id, "type": "function", "function": function}
            if extra := extras.get(str(index)):
                sent["extra_content"] = extra
            message.setdefault("tool_calls", []).append(sent)
        message["content"] = entry.text or None
    return message


class Reader:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._places: dict[int | None, int] = {}
        draft.native = {}

    def read(self, event: dict[str, Any]) -> None:
        draft = self._draft
        if event.get("error"):
            raise refusal(200, event)
        choice = (event.get("choices") or [{}])[0]
        if usage := event.get("usage") or choice.get("usage"):
            draft.usage = _usage(usage)
        delta = choice.get("delta") or choice.get("message") or {}
        for field in ("reasoning_content", "reasoning"):
            if isinstance(thought := delta.get(field), str):
                draft.native[field] = draft.native.get(field, "") + thought
        for detail in delta.get("reasoning_details") or ():
            _add_detail(draft.native.setdefault("reasoning_details", []), detail)
        if content := delta.get("content") or delta.get("refusal"):
            if isinstance(content, list):
                content = "".join(part.get("text", "") for part in content)
            draft.write(content)
        for part in delta.get("tool_calls") or ():
            self._add_call(part)
        if finish := choice.get("finish_reason"):
            if finish in ("error", "network_error", "insufficient_system_resource"):
                raise refusal(200, choice.get("error") or finish)
            draft.ended, draft.truncated = True, finish == "length"
            draft.declined = finish in ("content_filter", "sensitive")

    def _add_call(self, part: dict[str, Any]) -> None:
        # Gemini gives no index, or the same for each call. Others repeat the id or the name.
        calls, function, index = self._draft.calls, part.get("function") or {}, part.get("index")
        name, number = function.get("name") or "", part.get("id") or ""
        place = self._places.get(index)
        if place is None or (name and (number != calls[place].id if number else index is None)):
            place = self._places[index] = len(calls)
            calls.append(PartCall(number))
        calls[place].name = name or calls[place].name
        calls[place].add(function.get("arguments"))
        if extra := part.get("extra_content"):
            self._draft.native.setdefault("extras", {})[str(place)] = extra


def _add_detail(details: list[dict[str, Any]], detail: dict[str, Any]) -> None:
    """OpenRouter streams a block of reasoning in pieces, and wants it back in one."""
    last = details[-1] if details else {}
    if "data" in detail or any(last.get(key) != detail.get(key) for key in ("type", "index")):
        details.append(detail)
        return
    for key, value in detail.items():
        if value:
            last[key] = (last.get(key) or "") + value if key in ("text", "summary") else value


def _usage(usage: dict[str, Any]) -> Usage:
    sent, details = usage.get("prompt_tokens") or 0, usage.get("prompt_tokens_details") or {}
    cached = usage.get("prompt_cache_hit_tokens") or usage.get("cached_tokens") or 0
    # Gemini counts its reasoning only in the total.
    written = max(usage.get("completion_tokens") or 0, (usage.get("total_tokens") or 0) - sent)
    caching = details.get("cache_write_tokens") or 0
    return Usage(sent, written, details.get("cached_tokens") or cached, caching)
