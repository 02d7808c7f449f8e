from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from pa.browser import grid
from pa.browser.snapshot import changes, matching, render, walk

words = st.text("ab 课", min_size=1, max_size=4).map(str.strip).filter(bool)
roles = st.sampled_from(["generic", "row", "cell", "listitem", "heading", "dialog", "code", "link"])
trees = st.recursive(
    words | st.builds(dict, role=st.just("button"), name=words, ref=st.uuids().map(str)),
    lambda inner: st.builds(dict, role=roles, children=st.lists(inner), ref=st.uuids().map(str)),
    max_leaves=12,
)
pages = st.lists(st.integers(0, 12).map("line {}".format), max_size=30)


@given(st.lists(trees))
def test_every_control_is_shown_once(tree):
    controls = [node["ref"] for node in walk(tree) if node["role"] in ("button", "link")]
    text = "\n".join(render(tree, lambda node: node["ref"], links=False))
    assert [text.count(ref) for ref in controls] == [1] * len(controls)


@given(pages, pages, pages)
def test_changes_lead_from_the_old_page_to_the_new(common, before, after):
    old, new = common * 4 + before, common * 4 + after
    if (found := changes(old, new)) is not None:
        came, went = (Counter(line[2:] for line in found if line[0] == sign) for sign in "+-")
        assert Counter(old) - went + came == Counter(new)
        assert found or old == new


def test_a_table_in_a_new_order_is_shown_whole():
    assert changes(["a", "b", "c"], ["c", "b", "a"]) is None


def test_found_lines_come_with_their_neighbours():
    assert matching(list("abcdefgh"), "D") == ["…", "c", "d", "e", "f"]


@given(st.lists(st.sampled_from(grid.CELLS), min_size=2, max_size=3))
def test_a_finer_place_lies_within_its_cell(cells):
    ((x, y),) = grid.read(".".join(cells)).points
    left, top, side = grid.area(cells[0])
    assert left < x < left + side and top < y < top + side


def test_a_reply_is_read_however_the_keyboard_writes_it():
    drags = {
        grid.read(text) for text in ("C4 > F4", "c4>f4", " Ｃ４＞Ｆ４\n", "c4》f4", "C4 -> F4")
    }
    assert [touch.do for touch in drags] == ["drag"]
    typed = [grid.read(text).text for text in ("A3B7", " 123456 ", "“C4”", "验证码")]
    assert typed == ["A3B7", "123456", "C4", "验证码"]
