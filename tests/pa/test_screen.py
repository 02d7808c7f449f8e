import io

from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from pa.terminal.screen import Screen

BLOCKS = [
    "# 标题",
    "one\ntwo",
    "```\na\n\nb\n```",
    "- x\n- y",
    "<b>tag</b> text",
    "| a |\n|---|\n| 1 |",
]


def shown(text, size=None):
    console = Console(file=io.StringIO(), width=60)
    screen = Screen(console)
    for start in range(0, len(text), size) if size else ():
        screen.show({"wrote": text[start : start + size]})
    screen.show({"post": {"text": text}})
    return console.file.getvalue().split()


@given(st.lists(st.sampled_from(BLOCKS), min_size=1, max_size=6), st.integers(1, 20))
def test_a_streamed_reply_reads_as_if_it_had_come_whole(blocks, size):
    text = "\n\n".join(blocks)
    assert shown(text, size) == shown(text)


def test_a_tag_is_shown_as_text():
    assert shown("a <br> b\n\n<div>c</div>") == ["a", "<br>", "b", "<div>c</div>"]


def test_chinese_bold_is_bold_and_code_stays_as_it_is():
    assert shown("**注意：**带伞 __init__.py `**a**`") == ["注意：带伞", "__init__.py", "**a**"]
    assert shown("```\nls **b**\n```") == ["ls", "**b**"]


def test_a_long_paragraph_leaves_room_for_the_prompt():
    screen = Screen(Console(file=io.StringIO(), width=41, height=10))
    screen.show({"wrote": "长" * 5000 + "完"})
    assert len(screen.tail()) == 5 and screen.tail()[-1].endswith("完")
