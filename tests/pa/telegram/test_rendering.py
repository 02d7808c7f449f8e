import pytest
from hypothesis import given
from hypothesis import strategies as st

from pa.markdown import escaped, fenced
from pa.telegram.rendering import render, split
from tests.standins.telegram import Sent

MARKUP = ["*", "**", "_", "__", "~", "~~", "`", "```", "||", "$", "\\(", "\\)", "\\[", "\\]", "<b>"]
BLOCKS = ["\n", "\n\n", "# ", "> ", "- ", "|", "|-|", "[a](https://a.b)", "![", "](", ")", "<div>"]
soup = st.lists(st.sampled_from([*MARKUP, *BLOCKS, " ", "x", "中", "：", "😀", "\\frac"])).map(
    "".join
)


def styled(piece, kind):
    return Sent(0, 0, 0, False, piece.text, piece.entities).styled(kind)


@pytest.mark.parametrize(
    "text",
    [
        "costs $5, or $HOME/bin:$PATH",
        "a List<int> in <div>a tag</div>",
        "<think>\nall of it\n</think>",
        "make || true || exit",
        "2*3*4 in __init__.py",
        "约5~10个，或20~30个 ~a~",
        "[a]: https://example.com",
    ],
)
def test_what_only_looks_like_markup_stays(text):
    piece = render(text)
    assert (piece.text.strip(), piece.entities) == (text, [])


def test_styles_count_utf16_and_work_beside_chinese_punctuation():
    piece = render("😀 **注意：**这是*斜体*和**“引号”**里的`a**b**`，~~错~~")
    assert styled(piece, "bold") == ["注意：", "“引号”"]
    assert styled(piece, "italic") == ["斜体"]
    assert styled(piece, "code") == ["a**b**"]
    assert styled(piece, "strikethrough") == ["错"]


def test_only_web_links_are_links_and_a_table_keeps_its_addresses():
    piece = render(
        "[a](https://a.b) [c](/etc/c) [d](tg://user?id=1)\n\n|x|\n|-|\n|[e](https://e.f)|"
    )
    assert styled(piece, "text_link") == ["a"]
    assert "e (https://e.f)" in styled(piece, "pre")[0]


@given(soup.filter(str.strip))
def test_a_card_shows_exactly_what_was_fenced(text):
    assert styled(render("Run?\n" + fenced(text)), "pre") == [text]


@given(soup)
def test_other_peoples_text_stays_text(text):
    piece = render("From " + escaped(text))
    assert (piece.text, piece.entities) == (" ".join(["From", *text.split()]), [])


@given(soup, st.integers(1, 400))
def test_pieces_fit_and_lose_nothing(text, times):
    whole = render(text * times)
    pieces = split(whole)
    assert "".join("".join(p.text for p in pieces).split()) == "".join(whole.text.split())
    for piece in pieces:
        assert piece.text.strip() and piece.size <= 4096 and len(piece.entities) <= 100
        assert all(
            0 <= e["offset"] < e["offset"] + e["length"] <= piece.size for e in piece.entities
        )


def test_a_code_block_goes_on_after_a_cut_between_its_lines():
    lines = [f"    print({number})" for number in range(600)]
    pieces = split(render("```python\n" + "\n".join(lines) + "\n```"))
    assert len(pieces) > 1
    assert [line for p in pieces for line in styled(p, "pre")[0].split("\n")] == lines


@pytest.mark.parametrize("sentence", ["一句话说完了。", "One whole sentence. ", "😀"])
def test_one_long_paragraph_is_cut_between_sentences(sentence):
    for piece in split(render("x" + sentence * 3000)):
        assert piece.text.endswith(sentence.strip())


def test_no_link_is_lost_to_the_limits_on_entities():
    pieces = split(render(" ".join(f"[{n}](https://a.b/{'p' * n})" for n in range(300))))
    assert [link for p in pieces for link in styled(p, "text_link")] == [*map(str, range(300))]
    assert max(sum(len(e["url"]) for e in p.entities) for p in pieces) < 9500
