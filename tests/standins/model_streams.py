"""How the model stand-in writes a reply in each protocol.

Each function gives the stream's events up to its end, those that end it, and the unstreamed body.
"""

import json

from tests.standins.model_requests import sign

ERRORS = {
    "chat": {"error": {"type": "server_error", "message": "Overloaded"}},
    "messages": {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}},
    "responses": {
        "type": "response.failed",
        "response": {
            "status": "failed",
            "error": {"code": "server_error", "message": "Overloaded"},
        },
    },
}


def pieces(text):
    size = max(5, len(text) // 40)
    return [text[start : start + size] for start in range(0, len(text), size)]


def chat(reply, seen, ids, number):
    head = {"id": f"chatcmpl-{number}", "created": 1, "model": seen.model}

    def chunk(delta, finish=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return head | {"object": "chat.completion.chunk", "choices": [choice]}

    message = {"role": "assistant", "content": reply.text or None}
    deltas = [{"role": "assistant", "content": None}]
    deltas += [{"reasoning_content": piece} for piece in pieces(reply.reasoning)]
    deltas += [{"content": piece} for piece in pieces(reply.text)]
    for index, (name, arguments) in enumerate(reply.calls):
        made = {"id": ids[index], "type": "function", "function": {"name": name, "arguments": ""}}
        if reply.reasoning and index == 0:
            made["extra_content"] = {"google": {"thought_signature": sign(reply.reasoning)}}
        parts = [made, *({"function": {"arguments": piece}} for piece in pieces(arguments))]
        deltas += [{"tool_calls": [{"index": index} | part]} for part in parts]
        function = {"name": name, "arguments": arguments}
        message.setdefault("tool_calls", []).append(made | {"function": function})
    finish = "length" if reply.truncated else "tool_calls" if reply.calls else "stop"
    ending = [chunk({}, finish)]
    choice = {"index": 0, "message": message, "finish_reason": finish}
    whole = head | {"object": "chat.completion", "choices": [choice]}
    if reply.usage:
        sent, written, cached = reply.usage
        whole["usage"] = {
            "prompt_tokens": sent,
            "completion_tokens": written,
            "total_tokens": sent + written,
            "prompt_tokens_details": {"cached_tokens": cached},
        }
        if seen.body.get("stream_options", {}).get("include_usage"):
            ending.append(chunk({}) | {"choices": [], "usage": whole["usage"]})
    return [chunk(delta) for delta in deltas], [*ending, "[DONE]"], whole


def messages(reply, seen, ids, number):
    sent, written, cached = reply.usage or (0, 0, 0)
    usage = {"input_tokens": sent - cached, "cache_read_input_tokens": cached, "output_tokens": 0}
    head = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": seen.model}
    head |= {"content": [], "stop_reason": None, "stop_sequence": None, "usage": usage}
    events, content = [{"type": "message_start", "message": head}, {"type": "ping"}], []

    def block(empty, filled, kind, key, text, *more):
        at = {"index": len(content)}
        content.append(empty | filled)
        deltas = [*({"type": kind, key: piece} for piece in pieces(text)), *more]
        events.append({"type": "content_block_start", "content_block": empty} | at)
        events.extend({"type": "content_block_delta", "delta": delta} | at for delta in deltas)
        events.append({"type": "content_block_stop"} | at)

    if thought := reply.reasoning:
        empty = {"type": "thinking", "thinking": "", "signature": ""}
        signed = {"type": "signature_delta", "signature": sign(thought)}
        filled = {"thinking": thought, "signature": sign(thought)}
        block(empty, filled, "thinking_delta", "thinking", thought, signed)
    if reply.text:
        block({"type": "text", "text": ""}, {"text": reply.text}, "text_delta", "text", reply.text)
    for id, (name, arguments) in zip(ids, reply.calls, strict=True):
        empty = {"type": "tool_use", "id": id, "name": name, "input": {}}
        filled = {} if seen.body.get("stream") else {"input": json.loads(arguments)}
        block(empty, filled, "input_json_delta", "partial_json", arguments)
    reason = "max_tokens" if reply.truncated else "tool_use" if reply.calls else "end_turn"
    stop, used = {"stop_reason": reason, "stop_sequence": None}, {"output_tokens": written}
    ending = [{"type": "message_delta", "delta": stop, "usage": used}, {"type": "message_stop"}]
    return events, ending, head | stop | {"content": content, "usage": usage | used}


def responses(reply, seen, ids, number):
    head = {"id": f"resp_{number}", "object": "response", "created_at": 1, "model": seen.model}
    head |= {"status": "in_progress", "output": [], "tools": [], "tool_choice": "auto"}
    events, output = [{"type": "response.created", "response": head}], []

    def item(done, empty, *inner):
        at = {"output_index": len(output)}
        done = {"id": f"item_{number}_{len(output)}"} | done
        output.append(done)
        events.append({"type": "response.output_item.added", "item": done | empty} | at)
        events.extend(event | at | {"item_id": done["id"]} for event in inner)
        events.append({"type": "response.output_item.done", "item": done} | at)

    if reply.reasoning:
        done = {"type": "reasoning", "summary": [{"type": "summary_text", "text": reply.reasoning}]}
        if "reasoning.encrypted_content" in seen.body.get("include", ()):
            done["encrypted_content"] = sign(reply.reasoning)
        item(done, {"summary": []})
    if reply.text:
        part, first = {"type": "output_text", "text": "", "annotations": []}, {"content_index": 0}
        done = {"type": "message", "role": "assistant", "status": "completed"}
        item(
            done | {"content": [part | {"text": reply.text}]},
            {"content": [], "status": "in_progress"},
            {"type": "response.content_part.added", "part": part} | first,
            *(
                {"type": "response.output_text.delta", "delta": p} | first
                for p in pieces(reply.text)
            ),
        )
    for id, (name, arguments) in zip(ids, reply.calls, strict=True):
        item(
            {"type": "function_call", "call_id": id, "name": name, "arguments": arguments},
            {"arguments": ""},
            *(
                {"type": "response.function_call_arguments.delta", "delta": p}
                for p in pieces(arguments)
            ),
        )
    whole = head | {"status": "incomplete" if reply.truncated else "completed", "output": output}
    if reply.truncated:
        whole["incomplete_details"] = {"reason": "max_output_tokens"}
    if reply.usage:
        sent, written, cached = reply.usage
        whole["usage"] = {
            "input_tokens": sent,
            "output_tokens": written,
            "total_tokens": sent + written,
            "input_tokens_details": {"cached_tokens": cached},
            "output_tokens_details": {"reasoning_tokens": 0},
        }
    events.append({"type": f"response.{whole['status']}", "response": whole})
    events = [event | {"sequence_number": index} for index, event in enumerate(events)]
    return events[:-1], events[-1:], whole


STREAMS = {"chat": chat, "messages": messages, "responses": responses}
