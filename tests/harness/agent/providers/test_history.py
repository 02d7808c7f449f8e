import json
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.agent.messages import Call, Message
from harness.agent.providers.history import Prompt, arrange
from harness.agent.providers.wire import ADAPTERS, encode
from tests.standins.model_requests import READERS, Refused, Seen, check

texts = st.sampled_from(["", " \n", "words", "汉字"])
names = st.sampled_from(["look", "", "a.b c", "工具"])
arguments = st.sampled_from(["{}", '{"a": [1]}', "", "null", "[]", '{"a', '{"a": NaN}', "[" * 5000])
CHECKER = SimpleNamespace(vision=True, thinking=False, window=None)


@st.composite
def histories(draw):
    messages, ids = [], ["stray"]
    for role in draw(st.lists(st.sampled_from(["user", "assistant", "tool"]), max_size=10)):
        made = []
        for _ in range(draw(st.integers(0, 2)) if role == "assistant" else 0):
            ids.append(f"call_{len(ids)}")
            made.append(Call(ids[-1], draw(names), draw(arguments)))
        answers = draw(st.sampled_from(ids)) if role == "tool" else ""
        messages.append(Message(role, draw(texts), calls=tuple(made), call_id=answers))
    return messages


def received(protocol, body):
    headers = {"anthropic-version": ""}
    seen = Seen(protocol, body, headers, *READERS[protocol](body | {"model": "m"}, headers))
    check(seen, CHECKER, {})
    return seen


@pytest.mark.parametrize("protocol", ADAPTERS)
@given(histories())
def test_any_history_is_accepted(protocol, messages):
    prompt = Prompt("m", "", arrange(messages, "m", (), {}), (), None, ())
    body = {k: v for k, v in ADAPTERS[protocol].body(prompt).items() if v is not None}
    sent = received(protocol, json.loads(encode(body))).messages
    assert sent[0].role == "user" and sent[-1].role != "assistant"
    assert sum(len(m.calls) for m in sent) == sum(len(m.calls) for m in messages)
    spoken = [m.text for m in messages if m.role != "tool"].count("汉字")
    assert sum(m.text.count("汉字") for m in sent if m.role != "tool") == spoken


@pytest.mark.parametrize(
    "message",
    [
        {"role": "tool", "tool_call_id": "a", "content": "x"},
        {
            "role": "assistant",
            "tool_calls": [{"id": "a", "function": {"name": "f", "arguments": "{}"}}],
        },
        {"role": "assistant", "content": ""},
    ],
)
def test_the_standin_refuses_what_vendors_refuse(message):
    with pytest.raises(Refused):
        received("chat", {"messages": [{"role": "user", "content": "hi"}, message]})
