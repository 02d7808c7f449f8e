"""Shows posts and streamed replies as Markdown, and numbers their buttons."""

import re
from typing import Any
from urllib.parse import quote

from rich.cells import chop_cells
from rich.console import Console
from rich.markdown import Markdown

from pa.markdown import GLUE, glued, harmless

AS_IN_CHAT = {"softbreak": "hardbreak", "html_inline": "text", "html_block": "fence"}
"""A line break is a line break, and a tag is text."""
DRAFT_ROWS = 12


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

    def tail(self) -> list[str]:
        """The last rows of the draft: few enough to leave the prompt on the screen."""
        width, most = self._console.width - 1, min(DRAFT_ROWS, self._console.height // 2)
        lines = harmless(self.draft[-width * most :]).expandtabs(4).splitlines()
        return [row for line in lines for row in chop_cells(line, width) or [""]][-most:]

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
        markdown = Markdown(glued(harmless(text)), hyperlinks=False)
        for token in (each for top in markdown.parsed for each in (top, *(top.children or ()))):
            token.type = AS_IN_CHAT.get(token.type, token.type)
            token.content = token.content.replace(GLUE, "")
            if token.markup == "__":  # As in __init__.py.
                token.type, token.tag, token.content = "text", "", "__"
            if token.type == "link_open":
                token.attrs["href"] = str(token.attrs["href"]).replace(quote(GLUE), "")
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
