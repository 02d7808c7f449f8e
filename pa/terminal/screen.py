"""Shows posts and streamed replies as Markdown, and numbers their buttons."""

import re
from typing import Any

from rich.console import Console
from rich.markdown import Markdown

CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def harmless(text: str) -> str:
    """Without the control characters by which outside text could redraw the terminal."""
    return CONTROLS.sub("", text)


def finished_blocks(text: str) -> int:
    """How much of a growing Markdown text is whole blocks, whose look can no longer change."""
    end = position = 0
    fence, blank = "", False
    for line in text.split("\n")[:-1]:
        if blank and not fence and line[:1].strip():
            end = position
        if mark := re.match(r"\s*(`{3,}|~{3,})", line):
            fence = "" if fence and mark[1].startswith(fence) else fence or mark[1]
        blank = not line.strip()
        position += len(line) + 1
    return end


class Screen:
    def __init__(self, console: Console) -> None:
        self.draft = ""
        """The part of the reply that is still growing."""
        self.buttons: list[str] = []
        self._console, self._printed = console, ""

    def show(self, event: dict[str, Any]) -> None:
        match event:
            case {"wrote": text}:
                self.draft += text
                if "\n" in text and (end := finished_blocks(self.draft)):
                    self._markdown(self.draft[:end])
                    self._printed, self.draft = self._printed + self.draft[:end], self.draft[end:]
            case {"post": post}:
                self._post(post)
            case {"called": call}:
                self._console.print(f"· {harmless(call)}", style="dim", markup=False, no_wrap=True)
                self.draft = self._printed = ""
            case _:
                self.draft = self._printed = ""

    def _post(self, post: dict[str, Any]) -> None:
        text, streamed = post.get("text", ""), (self._printed + self.draft).strip()
        if streamed and text.lstrip().startswith(streamed):
            text = text.lstrip().removeprefix(self._printed.strip())
            self.draft = self._printed = ""
        self._markdown(text)
        for path in post.get("files", ()):
            self._console.print(f"📎 {harmless(path)}", markup=False, soft_wrap=True)
        labels = []
        for button in post.get("buttons", ()):
            self.buttons.append(f"{button['action']}:{button['arg']}")
            labels.append(f"/{len(self.buttons)} {harmless(button['label'])}")
        if labels:
            self._console.print("   ".join(labels), style="bold cyan", markup=False)

    def _markdown(self, text: str) -> None:
        if not text.strip():
            return
        markdown = Markdown(harmless(text), hyperlinks=False)
        # As in a chat, a line break is a line break, and a tag is text.
        for token in (child for block in markdown.parsed for child in block.children or ()):
            token.type = {"softbreak": "hardbreak", "html_inline": "text"}.get(
                token.type, token.type
            )
        for block in markdown.parsed:
            block.type = "fence" if block.type == "html_block" else block.type
        self._console.print(markdown)
        self._console.print()

    def button(self, line: str) -> str | None:
        """What a line such as `/2` presses."""
        match = re.fullmatch(r"/([1-9]\d{0,5})", line.strip())
        return (
            self.buttons[int(match[1]) - 1]
            if match and int(match[1]) <= len(self.buttons)
            else None
        )
