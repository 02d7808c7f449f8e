"""Questions in the terminal. Ask them outside an event loop. Ctrl+C raises `KeyboardInterrupt`."""

import re
import unicodedata
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeVar

import questionary

from harness.host.language import Text

T = TypeVar("T")
Valid = Callable[[str], bool | str]
"""True, or what is wrong with the answer."""

ARROWS = Text("(↑ ↓, Enter)", "（↑ ↓ 选择，回车确认）")
SPACE = Text("(Space marks, Enter goes on)", "（空格勾选，回车继续）")
KEEPS = Text("(Enter keeps the saved one)", "（回车保留原值）")
NOT_NUMBER = Text("Type one number.", "请输入一个号码。")
NOT_NUMBERS = Text("Type numbers, with spaces between.", "请输入号码，用空格分隔。")


def select(question: str, choices: Mapping[str, T], default: str | None = None) -> T:
    asked = questionary.select(question, list(choices), default, instruction=ARROWS())
    return choices[asked.unsafe_ask()]


def several(question: str, choices: Sequence[str], marked: Collection[str] = ()) -> list[str]:
    boxes = [questionary.Choice(choice, checked=choice in marked) for choice in choices]
    return list(questionary.checkbox(question, boxes, instruction=SPACE()).unsafe_ask())


def confirm(question: str, *, default: bool = True) -> bool:
    # If `y` alone were enough, the Enter typed after it would answer the next question.
    return bool(questionary.confirm(question, default, auto_enter=False).unsafe_ask())


def text(question: str, default: str = "", valid: Valid = lambda _: True) -> str:
    asked = questionary.text(question, default, lambda typed: valid(_bare(typed)))
    return _bare(asked.unsafe_ask())


def secret(question: str, saved: str = "", valid: Valid = lambda _: True) -> str:
    question = f"{question} {KEEPS()}" if saved else question
    asked = questionary.password(question, validate=lambda typed: valid(_bare(typed) or saved))
    return _bare(asked.unsafe_ask()) or saved


def word(question: str, known: Sequence[str], default: str, valid: Valid) -> str:
    """Like `text`, and Tab completes it."""
    asked = questionary.autocomplete(
        question, [*known] or [default], default, validate=lambda typed: valid(_bare(typed))
    )
    return _bare(asked.unsafe_ask())


def number(question: str, default: int = 0) -> int:
    def valid(typed: str) -> bool | str:
        return len(_numbers(typed) or ()) == 1 or NOT_NUMBER()

    return int((_numbers(text(question, str(default or ""), valid)) or "0")[0])


def numbers(question: str, default: Collection[str] = ()) -> list[str]:
    typed = text(question, " ".join(default), lambda t: _numbers(t) is not None or NOT_NUMBERS())
    return _numbers(typed) or []


def _numbers(typed: str) -> list[str] | None:
    """A Chinese keyboard gives wide digits, and its own commas."""
    parts = re.findall(r"[^\s,;、]+", unicodedata.normalize("NFKC", typed))
    good = all(re.fullmatch("[1-9][0-9]{0,17}", part) for part in parts)
    return list(dict.fromkeys(parts)) if good else None


def _bare(typed: str) -> str:
    """What is pasted, or dragged into a terminal, often comes with spaces or in quotes."""
    typed = typed.replace("\ufeff", "").replace("\u200b", "").strip()
    return typed[1:-1] if re.fullmatch("\".*\"|'.*'|“.*”", typed) else typed
