import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qqbot.plain import LONGEST, pieces, plain
from qqbot.segments import parse_cq, read
from tests.standins.napcat import as_cq, part

awkward = st.lists(
    st.sampled_from([*"[],&=好 \n", "&amp;", "&#91;", "&#44;", "[CQ:at,qq=all]"])
).map("".join)


@given(awkward, awkward, awkward)
def test_a_cq_string_reads_as_its_array(before, url, after):
    message = [part("text", text=before), part("image", url=url), part("text", text=after)]
    assert parse_cq(as_cq(message)) == [each for each in message if each["data"].get("text") != ""]


@given(st.text(), st.sampled_from(["json", "forward", "face", "image", "at", "new"]))
def test_any_message_can_be_read_and_stored(text, kind):
    for message in (text, [part(kind, data=text, content=text, raw=text)], [{"type": kind}]):
        assert isinstance(read(message).text.encode(), bytes)


def test_what_others_wrote_is_kept_apart_from_the_senders_words():
    card = json.dumps(
        {"prompt": "[分享]标题", "meta": {"news": {"jumpUrl": "https://a.example/1"}}}
    )
    message = [
        *(part("at", qq="7"), part("at", qq="8"), part("text", text="看 \ud83d")),
        *(part("face", id="14", raw={"faceText": "/微笑"}), part("json", data=card)),
        *(part("file", file="作业.pdf"), part("record", file="a.amr")),
    ]
    content = read(message, me="7")
    assert content.words == "@8 看 \ufffd[微笑]"
    assert content.mentions == ("7", "8")
    assert content.shared == (
        *("[card [分享]标题 https://a.example/1]", "[file 作业.pdf]", "[voice message]"),
    )


@pytest.mark.parametrize(
    ("markdown", "shown"),
    [
        ("## 计划\n\n**注意：**先做这个\n- 甲\n  * 乙", "计划\n\n注意：先做这个\n• 甲\n  • 乙"),
        ("2*3*4, 2**3 + 4**5, __init__ *^_^*", "2*3*4, 2**3 + 4**5, __init__ *^_^*"),
        ("Run `a **b**`:\n```py\n# x\n- y\n```\nDone", "Run a **b**:\n# x\n- y\nDone"),
        ("```\n# never closed", "# never closed"),
        ("见[文档](https://a.example/x_(y))。", "见文档 https://a.example/x_(y) 。"),
        ("| 课 | 时间 |\n|---|:--|\n| 高数 | 8:00 |", "课 | 时间\n高数 | 8:00"),
    ],
)
def test_markdown_becomes_text_that_reads_well(markdown, shown):
    assert plain(markdown) == shown


@pytest.mark.parametrize("unit", ["[", "**a", "`", " ", "| ", "[a](http://", "-", "```x\n"])
def test_a_runaway_answer_takes_no_runaway_time(unit):
    began = time.process_time()
    plain(unit * 30_000 + "x")
    assert time.process_time() - began < 1


@given(st.lists(st.sampled_from(["好" * 400, "。", "\n", " word", "x" * 2000]), max_size=20))
def test_pieces_fit_and_lose_nothing(parts):
    found = pieces("".join(parts))
    assert all(0 < len(piece) <= LONGEST for piece in found)
    assert "".join("".join(found).split()) == "".join("".join(parts).split())
