import difflib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from delegates.evidence import failures, weakened


@pytest.mark.parametrize(
    ("line", "name"),
    [
        (
            "FAILED tests/test_a.py::test_b[x - y] - assert [1] == [2]",
            "tests/test_a.py::test_b[x - y]",
        ),
        ("\x1b[31mERROR\x1b[0m tests/test_a.py\r\n", "tests/test_a.py"),
        ("FAIL: test_add (test_sums.Sums.test_add)", "test_add (test_sums.Sums.test_add)"),
        ("    --- FAIL: TestSum/负数 (0.01s)", "TestSum/负数"),
        ("test sums::adds ... FAILED", "sums::adds"),
        ("not ok 3 - adds up", "adds up"),
        ("✖ adds up (1.25ms)", "adds up"),
        ("  ● sums › adds up", "sums › adds up"),
        (" FAIL  src/a.test.ts > sums > adds", "src/a.test.ts > sums > adds"),
    ],
)
def test_failing_tests_are_named_without_what_varies_between_runs(line, name):
    assert failures([line, "FAILED (failures=1)", "ERROR: no route", line]) == (name,)


def diff(name, old, new):
    return [f"diff --git a/{name} b/{name}", *difflib.unified_diff(old, new)]


names = st.lists(st.from_regex(r"test_[a-c]{1,2}", fullmatch=True), unique=True)


@given(names, names, names)
def test_a_test_counts_as_deleted_only_if_it_is_nowhere_now(before, kept, moved):
    old, new, other = ([f"def {name}():" for name in each] for each in (before, kept, moved))
    found = weakened(diff("test_a.py", old, new) + diff("test_b.py", [], other))
    assert set(found) == {f"- {name}" for name in before if name not in kept + moved}


@pytest.mark.parametrize(
    "line",
    [
        "@pytest.mark.xfail",
        "pytest.skip('x')",
        "@skipIf(a)",
        "it.only('a', f)",
        "t.Skip()",
        "#[ignore]",
    ],
)
def test_only_a_new_skip_is_pointed_out(line):
    assert weakened(diff("a", ["x"], ["x", line])) == (f"+ {line} (a)",)
    assert weakened(diff("a", [line], [line, "rows.skip(2)"])) == ()


def test_a_deleted_test_file_is_pointed_out():
    header = "diff --git a/{0} b/{0}\ndeleted file mode 100644\n"
    lines = (header.format("web/a.spec.ts") + header.format("web/latest.ts")).splitlines()
    assert weakened(lines) == ("- web/a.spec.ts",)
