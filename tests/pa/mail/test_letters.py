import base64
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pa.mail.letters import DAMAGED, parse
from tests.standins.mail import letter

NAME = "朱镕基 喆的发票"


def word(text, codec, label):
    return b"=?%b?B?%b?=" % (label.encode(), base64.b64encode(text.encode(codec)))


def multipart(kind, *parts):
    head = b"From: a@example.org\nContent-Type: multipart/%b; boundary=%b\n" % (kind, kind)
    return head + b"".join(b"\n--%b\n%b" % (kind, part) for part in parts) + b"\n--%b--\n" % kind


@pytest.mark.parametrize("codec", ["gbk", "utf-8"])
@pytest.mark.parametrize(
    "label", ["gb2312", "GBK", "x-gbk", "utf-8", "us-ascii", "unknown-8bit", "iso-8859-1", "rot13"]
)
def test_chinese_reads_whatever_its_label(codec, label):
    head = b"Subject: %b\nFrom: %b <a@b.cn>\n" % (word(NAME, codec, label), NAME.encode(codec))
    kind = f"Content-Type: text/plain; charset={label}\n\n".encode()
    read = parse(head + kind + NAME.encode(codec))
    assert (read.subject, read.name, read.text, read.warning) == (NAME, NAME, NAME, "")


@pytest.mark.parametrize(
    ("text", "codec"),
    [("谢谢", "gb2312"), ("Größe", "iso-8859-1"), ("發票", "big5"), ("請求書", "iso-2022-jp")],
)
def test_a_right_label_is_believed(text, codec):
    assert parse(b"Subject: " + word(text, codec, codec)).subject == text


def test_a_character_split_between_encoded_words():
    data = NAME.encode()
    halves = (b"=?utf-8?B?%b?=" % base64.b64encode(half) for half in (data[:4], data[4:]))
    assert parse(b"Subject: Re: " + b"\r\n ".join(halves)).subject == f"Re: {NAME}"


def test_html_keeps_links_and_codes_and_drops_images():
    html = b"""Content-Type: text/html

<style>p{color:red}</style><p>Code: <b>48</b><b>15</b></p><img src="https://t.example/pixel">
<table><tr><td>a<td>b</table><a href="https://example.org/ok?a=1&amp;b=2">Confirm"""
    read = parse(multipart(b"alternative", b"\nView this in HTML.", html))
    assert read.text == "Code: 4815\na b\nConfirm <https://example.org/ok?a=1&b=2>"


@pytest.mark.parametrize(
    ("header", "name"),
    [
        (b'filename="../../.ssh/id"', "id"),
        (b'filename="%b"' % word("发票.pdf", "gbk", "gb2312"), "发票.pdf"),
        (b'filename="%b"' % "发票.pdf".encode("gbk"), "发票.pdf"),
        (b"filename*=gb2312''%86%B4%B7%A2.pdf", "喆发.pdf"),
    ],
)
def test_attachment_names(header, name):
    part = (
        b"Content-Disposition: attachment; %b\nContent-Transfer-Encoding: base64 \n\naGk=" % header
    )
    (attachment,) = parse(multipart(b"mixed", b"\nSee.", part)).attachments
    assert (attachment.name, attachment.data) == (name, b"hi")


def test_a_header_cannot_add_a_line():
    read = parse(b"Subject: " + word("Hi\r\nFrom: boss@example.org", "utf-8", "utf-8"))
    assert str(read) == "Subject: Hi From: boss@example.org"


def test_what_is_malformed_is_reported():
    assert "several senders" in parse(b"From: a@b.cn\nFrom: c@d.cn\n\nHi").warning
    assert parse(b"From: a@\nMessage-ID: <>\n\nHi").text == "Hi"
    lost = parse(b"Content-Type: multipart/mixed; boundary=x\n\nHi")
    assert (lost.text, lost.warning) == ("Hi", DAMAGED)
    nest = b"".join(
        b"Content-Type: multipart/mixed; boundary=%d\n\n--%d\n" % (n, n) for n in range(1100)
    )
    deep = parse(b"Subject: Deep\n" + nest)
    assert (deep.subject, deep.warning) == ("Deep", DAMAGED)


@pytest.mark.parametrize("piece", [b"<a ", b"<!--", b"</", b"<div>", b"&a", b"<![x"])
def test_broken_html_takes_no_quadratic_time(piece):
    began = time.process_time()
    assert parse(b"Subject: S\nContent-Type: text/html\n\n" + piece * 50_000).subject == "S"
    assert time.process_time() - began < 5


@pytest.mark.parametrize(
    "headers",
    [{"Auto_Submitted": "auto-replied"}, {"List_Id": "<x>"}, {"sender": "no-reply@example.org"}],
)
def test_mail_from_programs_is_known(headers):
    assert parse(letter(**headers)).automatic
    assert not parse(letter(Auto_Submitted="no")).automatic


@given(st.integers(0, 600), st.integers(0, 20), st.binary(max_size=20))
def test_damage_anywhere_still_gives_text_that_can_be_stored(start, length, junk):
    raw = letter(NAME, NAME, files={"发票.pdf": b"%PDF"}, Date="", Message_ID="<a@b>")
    str(parse(raw[:start] + junk + raw[start + length :])).encode()
