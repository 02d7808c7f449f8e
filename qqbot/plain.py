"""A model's answer as QQ can show it: no Markdown, and not too long.

A Markdown parser would do harm here. It takes the stars out of `2*3*4` and the underscores out of
`__init__`, and leaves them in `**注意：**这里`. So only the marks that models really write go.
"""

import re

LONGEST = 1_500

CODE = re.compile(r"^ *```.*\n((?:.*\n)*?) *(?:```|\Z)|`([^`\n]+)`", re.MULTILINE)
MARKS = [
    (re.compile(pattern, re.MULTILINE), replacement)
    for pattern, replacement in (
        (r"^(?=.*---)[-|: ]+\n", ""),
        (r"^#{1,6} +", ""),
        (r"^\| *(.*[^ \n]) *\| *$", r"\1"),
        (r"^( *)[-*+] +", r"\1• "),
        (r"(?<![0-9A-Za-z)])\*\*(\S.{0,300}?)\*\*", r"\1"),
        (r"!?\[(https?://[^\[\]\s]+)\]\(\1\)", r"\1"),
        (r"!?\[([^\[\]\n]*)\]\((https?://(?:[^()\s]|\([^()\s]*\))+)\)", r"\1 \2 "),
        (r"(?<! ) +$", ""),
        (r"\n{3,}", "\n\n"),
    )
]


def plain(markdown: str) -> str:
    code: list[str] = []

    def keep(match: re.Match[str]) -> str:
        code.append((match[1] or match[2] or "").rstrip("\n"))
        return "\0"

    text = CODE.sub(keep, markdown.replace("\0", "").replace("\r\n", "\n") + "\n")
    for pattern, replacement in MARKS:
        text = pattern.sub(replacement, text)
    kept = iter(code)
    return re.sub("\0", lambda _: next(kept, ""), text).strip()


def pieces(text: str) -> list[str]:
    """The text as messages, cut at the end of a line or a sentence where there is one."""
    found = []
    while len(text := text.strip()) > LONGEST:
        ends = (text.rfind(mark, LONGEST // 2, LONGEST) + 1 for mark in ("\n", "。", ". ", " "))
        cut = next(filter(None, ends), LONGEST)
        found.append(text[:cut].rstrip())
        text = text[cut:]
    return [*found, text] if text else found
