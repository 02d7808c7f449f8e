"""Reads failing tests out of a check's output, and weakened ones out of a diff."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import islice

MOST = 2_000
COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
FAILURE = re.compile(
    r"""(?:FAILED|ERROR)\ (\S+\.py(?:::[^\s\[]+(?:\[.*?\])?)?)(?:\ -\ .*)?  # pytest
    | (?:FAIL|ERROR):\ (\w+\ \(.+)                                          # unittest
    | ---\ FAIL:\ (\S+).*                                                   # go
    | test\ (\S+)\ \.\.\.\ FAILED                                           # cargo
    | not\ ok\ \d+\ (?:-\ )?(.+)                                            # TAP
    | ✖\ (.+)\ \([\d.]+ms\)                                                 # node
    | ●\ (?!Console$)(.+)                                                   # jest
    | FAIL\ +(\S+\ >\ .+)                                                   # vitest
    """,
    re.VERBOSE,
)
TEST_FILE = re.compile(r"(^|/)(tests?|specs?|__tests__)/|(^|/)test_|[._](test|spec)\.\w+$")
TEST = re.compile(r"""\b(?:def|fn|func) ([Tt]est\w*)|\b(?:it|test)(?:\.\w+)?\(\s*['"`]([^'"`]+)""")
SKIP = re.compile(
    r"\b(?:pytest\.(?:mark\.)?|unittest\.|self\.|@)(?:skip|xfail|expectedFailure)|^@skip"
    r"|\b(?:it|test|describe)\.(?:skip|only|todo)\b|\bx(?:it|describe)\(|\bt\.[Ss]kip|#\[ignore"
    r"|@Disabled\b|@Ignore\b"
)


def failures(lines: Iterable[str]) -> tuple[str, ...]:
    matches = (FAILURE.fullmatch(COLOUR.sub("", line).strip()) for line in lines)
    names = (match[match.lastindex or 0][:200] for match in matches if match)
    return tuple(dict.fromkeys(islice(names, MOST)))


def weakened(diff: Iterable[str]) -> tuple[str, ...]:
    """Lines such as `- test_sum` for a test that is gone, and `+ @skip` for a new skip."""
    gone: Counter[str] = Counter()
    found, file, in_header = [], "", False
    for line in diff:
        sign, code = line[:1], line[1:500].strip()
        if line.startswith("diff --git "):
            file, in_header = line.rstrip().rpartition(" b/")[2], True
        elif in_header:
            in_header = sign != "@"
            if line.startswith("deleted file") and TEST_FILE.search(file):
                found.append(f"- {file}")
        elif sign in ("+", "-"):
            if test := TEST.search(code):
                gone[test[1] or test[2]] += 1 if sign == "-" else -1
            if sign == "+" and SKIP.search(code):
                found.append(f"+ {code[:80]} ({file})")
    return (*found, *(f"- {name}" for name in +gone))[:MOST]
