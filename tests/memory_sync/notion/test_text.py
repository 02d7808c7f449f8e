import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.host.errors import Problem
from memory_sync.notion.rows import rich
from memory_sync.notion.settings import page_id

DASHED = "248104cd-477e-80fd-b757-e945d38000bd"
ID, OTHER = DASHED.replace("-", ""), "f" * 32


@pytest.mark.parametrize(
    "link",
    [
        ID,
        f" {DASHED.upper()}\r\n",
        f"https://www.notion.so/{ID}",
        f"https://www.notion.so/team/20270101-{ID}?pvs=4",
        f"https://www.notion.so/Cafe-deadbeef-{ID}?source=copy_link#{OTHER}",
        f"https://me.notion.site/%E8%AE%B0%E5%BF%86-{ID}/",
        f"https://app.notion.com/p/{ID}?v={OTHER}",
        f"https://www.notion.so/{OTHER}?v={OTHER}&p={ID}&pm=s",
        f"notion://www.notion.so/Agent-{ID}",
        f"[C# notes](https://www.notion.so/{ID})",
        f"我的页面：“https://www.notion.so/{ID}”。",
    ],
)
def test_a_link_in_any_usual_form_names_its_page(link):
    assert page_id(link) == DASHED


@pytest.mark.parametrize("link", ["", "https://www.notion.so/team", ID[:-1]])
def test_what_is_no_link_says_how_to_get_one(link):
    with pytest.raises(Problem, match="Copy link"):
        page_id(link)


@given(st.text(max_size=5), st.text("a😀中\n\ufeff", min_size=1, max_size=3), st.integers(0, 2500))
def test_text_is_cut_into_pieces_that_fit_and_join_up_again(head, unit, times):
    pieces = [piece["text"]["content"] for piece in rich(head + unit * times)]
    assert "".join(pieces) == head + unit * times
    assert all(0 < len(piece.encode("utf-16-le")) <= 4000 for piece in pieces)
