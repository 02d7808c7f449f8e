"""Reading replies: against the official SDKs, in vendors' dialects, and cut at any point."""

import itertools
import json
import os
import time
from dataclasses import replace
from email.utils import formatdate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.agent.budget import Usage
from harness.agent.providers import chat, wire
from harness.agent.providers.draft import LEAKS, Draft
from harness.agent.providers.faults import refusal
from harness.agent.providers.vendors import Endpoint
from harness.host.network import Http
from tests.standins.model import call, calls, say

REPLY = replace(
    calls(say("先看看 🎉 <b>both</b>.\n"), call("look", path="课表.txt"), call("look", n=[1, {}])),
    reasoning="Hmm, 两个文件.",
    usage=(120, 30, 100),
)
ASK = {"model": "standin", "messages": [{"role": "user", "content": "hi"}]}
REQUESTS = {
    "chat": ASK | {"stream_options": {"include_usage": True}},
    "messages": ASK | {"max_tokens": 100},
    "responses": {"model": "standin", "input": "hi", "include": ["reasoning.encrypted_content"]},
}


async def official_chat(url):
    import openai

    client = openai.AsyncOpenAI(base_url=url, api_key="dummy")
    async with client, client.chat.completions.stream(**REQUESTS["chat"]) as stream:
        final = await stream.get_final_completion()
    message, used = final.choices[0].message, final.usage
    made = [(c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls]
    native = {"reasoning_content": message.reasoning_content}
    native["extras"] = {"0": message.tool_calls[0].extra_content}
    cached = used.prompt_tokens_details.cached_tokens
    return message.content, made, Usage(used.prompt_tokens, used.completion_tokens, cached), native


async def official_messages(url):
    import anthropic

    client = anthropic.AsyncAnthropic(base_url=url.removesuffix("/v1"), api_key="dummy")
    async with client, client.messages.stream(**REQUESTS["messages"]) as stream:
        final = await stream.get_final_message()
    (thought, text, *made), used = final.content, final.usage
    cached = used.cache_read_input_tokens
    usage = Usage(used.input_tokens + cached, used.output_tokens, cached)
    return text.text, [(c.name, c.input) for c in made], usage, thought.to_dict()


async def official_responses(url):
    import openai

    client = openai.AsyncOpenAI(base_url=url, api_key="dummy")
    async with client, client.responses.stream(**REQUESTS["responses"]) as stream:
        final = await stream.get_final_response()
    (thought, _, *made), used = final.output, final.usage
    usage = Usage(used.input_tokens, used.output_tokens, used.input_tokens_details.cached_tokens)
    made = [(c.name, json.loads(c.arguments)) for c in made]
    return final.output_text, made, usage, thought.to_dict() | {"id": None}


@pytest.mark.parametrize("official", [official_chat, official_messages, official_responses])
async def test_the_official_sdk_reads_the_same(model, official, monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    protocol, draft, http = official.__name__.removeprefix("official_"), Draft(), Http()
    model.script(REPLY, REPLY)
    body = wire.encode(REQUESTS[protocol] | {"stream": True})
    await wire.stream(http, Endpoint(base_url=model.url, protocol=protocol), body, draft)
    await http.close()
    native = draft.native if protocol == "chat" else draft.native[0][1]
    native = native | {"id": None} if protocol == "responses" else native
    made = [(each.name, json.loads(each.arguments)) for each in draft.calls]
    assert (draft.text, made, draft.usage, native) == await official(model.url)
    assert (draft.text, draft.usage, len(made)) == (REPLY.text, Usage(120, 30, 100), 2)


def read(*deltas, **last):
    reader = chat.Reader(draft := Draft())
    for delta in deltas:
        reader.read({"choices": [{"delta": delta}]})
    reader.read(last)
    return draft


def part(name, arguments, **more):
    return {"tool_calls": [{"function": {"name": name, "arguments": arguments}, **more}]}


@pytest.mark.parametrize(
    "deltas",
    [
        [part("a", '{"x": 1}'), part("b", "{}")],
        [part("a", {"x": 1}, id="1", index=0), part("b", {}, id="2", index=0)],
        [
            part("a", '{"x"', id="1", index=0),
            part("b", "{}", id="1", index=1),
            part("a", ": 1}", id="1", index=0),
        ],
        [
            part("a", '{"x"', id="1", index=0),
            part("", ": 1}", id="", index=0),
            part("b", None, id="functions.b:1", index=1),
        ],
    ],
)
def test_calls_in_each_dialect(deltas):
    message = read(*deltas).message("m", ())
    assert [(c.name, c.arguments) for c in message.calls] == [("a", '{"x": 1}'), ("b", "{}")]
    assert len({c.id for c in message.calls if len(c.id) >= 20}) == 2


def test_an_id_is_never_used_twice():
    old = "call_" + "a" * 24
    assert read(part("a", "{}", id=old)).message("m", ()).calls[0].id == old
    assert read(part("a", "{}", id=old)).message("m", {old}).calls[0].id != old


def test_openrouters_reasoning_is_put_together():
    text, sealed = (
        {"type": "reasoning.text", "index": 0},
        {"type": "reasoning.encrypted", "data": "x"},
    )
    pieces = [text | {"text": "a"}, text | {"text": "b"}, text | {"signature": "s"}, sealed]
    draft = read(*({"reasoning_details": [piece]} for piece in pieces))
    assert draft.native == {"reasoning_details": [text | {"text": "ab", "signature": "s"}, sealed]}


@pytest.mark.parametrize(
    "event",
    [
        {"usage": {"prompt_tokens": 9, "completion_tokens": 5, "prompt_cache_hit_tokens": 4}},
        {"choices": [{"usage": {"prompt_tokens": 9, "completion_tokens": 5, "cached_tokens": 4}}]},
        {
            "usage": {
                "prompt_tokens": 9,
                "completion_tokens": 1,
                "total_tokens": 14,
                "cached_tokens": 4,
            }
        },
    ],
)
def test_usage_in_each_dialect(event):
    assert read(**event).usage == Usage(9, 5, 4)


@pytest.mark.parametrize(
    ("status", "message", "kind"),
    [
        (400, "Your request exceeded model token limit: 262144", "overflow"),
        (400, "Range of input length should be [1, 129024]", "overflow"),
        (400, "the request exceeds the available context size", "overflow"),
        (400, "API key not valid. Please pass a valid API key.", "key"),
        (400, "Model Not Exist", "address"),
        (400, "Your credit balance is too low", "credit"),
        (404, "No endpoints found that support image input", "rejected"),
        (429, "Too many tokens for this context window's rate", "busy"),
    ],
)
def test_refusals_are_told_apart(status, message, kind):
    fault = refusal(status, [{"error": {"message": message}}], {"Retry-After": "soon"})
    assert (fault.kind, fault.why, fault.wait) == (kind, f"{status} {message}", 0)


def test_retry_after_as_a_date():
    assert (
        90
        < refusal(503, "", {"Retry-After": formatdate(time.time() + 100, usegmt=True)}).wait
        <= 100
    )


def split(whole, cuts):
    edges = [0, *sorted(cut % (len(whole) + 1) for cut in cuts), len(whole)]
    return [whole[start:end] for start, end in itertools.pairwise(edges)]


cuts = st.lists(st.integers(0, 500), max_size=30)


@given(st.lists(st.text()), st.sampled_from(["\n", "\r\n"]), st.sampled_from(["", " "]), cuts)
def test_events_do_not_depend_on_the_chunks(texts, end, space, cuts):
    sent = [json.dumps(text, ensure_ascii=False) for text in texts]
    stream = "".join(f": ping{end}event: x{end}data:{space}{data}{end}{end}" for data in sent)
    events = wire.Events()
    got = [data for chunk in split(stream.encode(), cuts) for data in events.feed(chunk)]
    assert [json.loads(data) for data in got] == texts


def written(pieces):
    draft = Draft((events := []).append)
    for piece in pieces:
        draft.write(piece)
    draft.flush()
    assert "".join(event.text for event in events) == draft.text
    return draft.text, draft.leaked


fragments = ["<think>", "</think>", "<", "<tool", "`", " ", "\n", "a", "字", "\ud83c\udf89", *LEAKS]


@given(st.lists(st.sampled_from(fragments), max_size=12).map("".join), cuts)
def test_what_is_shown_does_not_depend_on_the_chunks(text, cuts):
    assert written(split(text, cuts)) == written([text])


@pytest.mark.parametrize(
    ("text", "shown", "leaked"),
    [
        ("<think>a < b</think>\n\nYes", "Yes", False),
        ("1 < 2, and it ends <to", "1 < 2, and it ends <to", False),
        ("Qwen writes `<tool_call>` and <think>", "Qwen writes `<tool_call>` and <think>", False),
        ("好的<｜DSML｜function_calls>", "好的", True),
    ],
)
def test_what_is_shown(text, shown, leaked):
    assert written(text) == (shown, leaked)
