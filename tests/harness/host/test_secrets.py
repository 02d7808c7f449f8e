import base64
import html
import json
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.host.secrets import Secrets

VALUE = "p@ss/wörd <'密码'>+0123456789"


def scrub(text, value=VALUE):
    secrets = Secrets()
    secrets.add("it", value)
    return secrets.scrub(text)


@pytest.mark.parametrize(
    "echo",
    [
        VALUE,
        VALUE.upper(),
        " ".join(VALUE),
        quote(VALUE),
        quote(VALUE, safe="").lower(),
        html.escape(VALUE),
        json.dumps(VALUE)[1:-1],
        VALUE.encode().hex(" ").upper(),
    ],
)
def test_an_echo_is_hidden(echo):
    assert scrub(f"before {echo} after") == "before [secret:it] after"


@given(st.binary(max_size=80), st.binary(max_size=9))
def test_it_is_hidden_anywhere_in_wrapped_base64(before, after):
    encoded = base64.encodebytes(before + VALUE.encode() + after).decode()
    left = "".join(scrub(encoded).replace("[secret:it]", "").split())
    assert len(left) <= (len(before) + len(after)) * 4 // 3 + 6


def test_ordinary_text_is_left_alone():
    assert scrub("Pin 12 34 at PASS", "1234") == "Pin 12 34 at PASS"
    assert scrub("a cat", "cat") == "a cat"


def test_a_secret_that_holds_another_is_hidden_whole():
    secrets = Secrets()
    secrets.add("short", "abcd")
    secrets.add("long", "abcd-efgh")
    assert secrets.scrub("abcd-efgh abcd") == "[secret:long] [secret:short]"
