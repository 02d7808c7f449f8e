"""How the model stand-in reads a request in each protocol, and what it refuses."""

import base64
import json
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

UNSIGNED = "skip_thought_signature_validator"
IMAGE_MAGIC = {"png": b"\x89PNG", "jpeg": b"\xff\xd8", "gif": b"GIF8", "webp": b"RIFF"}


class Refused(Exception):
    pass


class SeenCall(NamedTuple):
    id: str
    name: str
    arguments: Any
    """Parsed, unless the tool takes free text."""
    signature: str | None = None


@dataclass
class SeenMessage:
    role: str
    """user, assistant or tool."""
    text: str = ""
    calls: list = field(default_factory=list)
    images: list = field(default_factory=list, repr=False)
    """The bytes of each."""
    call_id: str = ""
    reasoning: str | None = None


@dataclass
class Seen:
    protocol: str
    body: dict = field(repr=False)
    headers: Any = field(repr=False)
    model: str
    system: str = field(repr=False)
    tools: list
    messages: list

    @property
    def last(self):
        return self.messages[-1].text

    @property
    def text(self):
        """All the text sent: the system prompt, the messages and the calls' arguments."""
        parts = [self.system]
        for message in self.messages:
            parts.append(message.text)
            parts += [json.dumps(call.arguments, ensure_ascii=False) for call in message.calls]
        return "\n".join(parts)

    @property
    def tokens(self):
        return len((self.text + json.dumps(self.body.get("tools", ""))).encode()) // 4


def sign(reasoning):
    return base64.b64encode(f"signed {reasoning}".encode(errors="replace")).decode()


def demand(condition, complaint):
    if not condition:
        raise Refused(complaint)


def _image(url):
    kind, data = re.fullmatch(r"data:image/(\w+);base64,(.*)", url).groups()
    image = base64.b64decode(data)
    demand(image.startswith(IMAGE_MAGIC.get(kind, b"?")), "Could not process image")
    demand(len(data) <= 5 << 20, "image exceeds 5 MB maximum")
    return image


def _message(role, content, **more):
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content or []
    message = SeenMessage(role, "\n".join(p["text"] for p in parts if "text" in p), **more)
    for part in parts:
        if source := part.get("source"):
            message.images.append(_image(f"data:{source['media_type']};base64,{source['data']}"))
        elif url := part.get("image_url"):
            message.images.append(_image(url if part["type"] == "input_image" else url["url"]))
    return message


def _arguments(text):
    try:
        arguments = json.loads(text)
    except ValueError:
        arguments = None
    demand(isinstance(arguments, dict), "function.arguments must be a JSON object")
    return arguments


def _split(messages, system=()):
    instructions = ("system", "developer")
    system = [*system, *(m.text for m in messages if m.role in instructions)]
    return "\n".join(filter(None, system)), [m for m in messages if m.role not in instructions]


def read_chat(body, headers):
    demand(body.get("tools") != [], "tools: [] is too short")
    messages = []
    for sent in body["messages"]:
        message = _message(sent["role"], sent.get("content"))
        message.reasoning = sent.get("reasoning_content")
        if message.role == "tool":
            message.call_id = sent["tool_call_id"]
        demand(message.role == "user" or not message.images, "Only user messages may hold images")
        for made in sent.get("tool_calls") or ():
            name, arguments = made["function"]["name"], _arguments(made["function"]["arguments"])
            signature = made.get("extra_content", {}).get("google", {}).get("thought_signature")
            message.calls.append(SeenCall(made["id"], name, arguments, signature))
        messages.append(message)
    system, messages = _split(messages)
    return body["model"], system, [t["function"]["name"] for t in body.get("tools", ())], messages


def read_messages(body, headers):
    demand("anthropic-version" in headers, "anthropic-version: header is required")
    demand(body["max_tokens"] > 0, "max_tokens: must be positive")
    demand(json.dumps(body).count('"cache_control":') <= 4, "At most 4 blocks with cache_control")
    demand(body["messages"] and body["messages"][0]["role"] == "user", "The user must speak first")
    messages = []
    for sent in body["messages"]:
        role, blocks = sent["role"], sent["content"]
        demand(blocks, "all messages must have non-empty content")
        for block in [{"type": "text", "text": blocks}] if isinstance(blocks, str) else blocks:
            kind = block["type"]
            demand(kind != "text" or block["text"].strip(), "text blocks must not be blank")
            if kind == "tool_result":
                messages.append(
                    _message("tool", block.get("content"), call_id=block["tool_use_id"])
                )
                continue
            if not messages or messages[-1].role != role:
                messages.append(SeenMessage(role))
            message = messages[-1]
            if kind == "thinking":
                demand(block["signature"] == sign(block["thinking"]), "Invalid thinking signature")
                demand(not message.calls, "thinking blocks must come before tool_use")
                message.reasoning = block["thinking"]
            elif kind == "tool_use":
                demand(isinstance(block["input"], dict), "tool_use.input: must be a dictionary")
                message.calls.append(SeenCall(block["id"], block["name"], block["input"]))
            else:
                part = _message(role, [block])
                message.text = "\n".join(filter(None, (message.text, part.text)))
                message.images += part.images
    system, messages = _split(messages, [_message("system", body.get("system")).text])
    return body["model"], system, [tool["name"] for tool in body.get("tools", ())], messages


def read_responses(body, headers):
    items, messages = body["input"], []
    for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
        kind = item.get("type", "message")
        if kind.endswith("_output"):
            messages.append(_message("tool", item["output"], call_id=item["call_id"]))
            continue
        if kind == "message" and item["role"] != "assistant":
            messages.append(_message(item["role"], item["content"]))
            continue
        if kind != "message" and kind != "reasoning" and not kind.endswith("_call"):
            continue
        if not messages or messages[-1].role != "assistant":
            messages.append(SeenMessage("assistant"))
        message = messages[-1]
        if kind == "reasoning":
            message.reasoning = "".join(part["text"] for part in item["summary"])
            demand(item.get("encrypted_content") == sign(message.reasoning), "Item not found")
        elif kind == "message":
            message.text += _message("assistant", item["content"]).text
        else:
            arguments = item["input"] if "input" in item else _arguments(item["arguments"])
            message.calls.append(SeenCall(item["call_id"], item["name"], arguments))
    system, messages = _split(messages, [body.get("instructions")])
    return (
        body["model"],
        system,
        [t.get("name", t["type"]) for t in body.get("tools", ())],
        messages,
    )


READERS = {"chat": read_chat, "messages": read_messages, "responses": read_responses}


def check(seen, server, issued):
    """The rules that the protocols share. `issued` has the reasoning behind each call made."""
    demand(seen.messages, "messages must not be empty")
    waiting, used = set(), set()
    for message in seen.messages:
        demand(server.vision or not message.images, "unknown variant `image_url`, expected `text`")
        if message.role == "tool":
            demand(message.call_id in waiting, f"{message.call_id} answers no preceding tool call")
            waiting.remove(message.call_id)
            continue
        demand(not waiting, f"tool calls without a result right after them: {sorted(waiting)}")
        demand(message.text.strip() or message.calls or message.images, "A message is empty")
        for made in message.calls:
            demand(re.fullmatch(r"[\w-]{1,40}", made.id, re.ASCII), f"Invalid id {made.id!r}")
            demand(re.fullmatch(r"[\w-]{1,64}", made.name, re.ASCII), f"Invalid name {made.name!r}")
            demand(made.id not in used, f"Duplicate tool call id {made.id}")
            used.add(made.id)
            waiting.add(made.id)
        if message.calls:
            _check_reasoning(seen.protocol, message, server, issued.get(message.calls[0].id))
    demand(not waiting, f"tool calls without a result right after them: {sorted(waiting)}")
    if server.window and seen.tokens > server.window:
        raise Refused(
            {
                "chat": f"This model's maximum context length is {server.window} tokens.",
                "messages": f"prompt is too long: {seen.tokens} tokens > {server.window} maximum",
                "responses": "Your input exceeds the context window of this model.",
            }[seen.protocol]
        )


def _check_reasoning(protocol, message, server, own):
    signature = message.calls[0].signature
    if not own:
        foreign = (message.reasoning or "").strip() or signature not in (None, UNSIGNED)
        demand(not foreign, "This reasoning is another model's")
    if server.thinking and protocol == "chat":
        demand(message.reasoning, "The `reasoning_content` must be passed back")
        demand(not own or signature == sign(own), "Function call is missing a thought_signature")
    if server.thinking and own:
        demand(message.reasoning == own, "The reasoning must be passed back unchanged")
