"""An accessibility tree as few lines of text, and what changed between two of them."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from urllib.parse import urljoin

Node = dict[str, Any]

MOST_CHOICES = 40
FIELDS = {"textbox", "searchbox", "combobox", "spinbutton", "slider", "listbox"}
CONTROLS = FIELDS | {
    "link", "button", "checkbox", "radio", "switch", "tab", "option", "treeitem", "menuitem",
    "menuitemcheckbox", "menuitemradio",
}  # fmt: skip
INLINE = {
    "code", "emphasis", "strong", "superscript", "subscript", "time", "mark", "insertion", "img",
}  # fmt: skip
ANNOUNCED = {"dialog", "alertdialog", "alert", "iframe", "deletion"}
TITLED = {"group", "radiogroup", "dialog", "alertdialog", "table", "figure"}
STATES = ("checked", "selected", "pressed", "expanded", "disabled", "required", "invalid")
REF = re.compile(r"\]\((\d+)")


def walk(nodes: Sequence[Node | str]) -> Iterator[Node]:
    for node in nodes:
        if isinstance(node, dict):
            yield node
            yield from walk(node.get("children", ()))


def locate(tree: Sequence[Node | str], url: str) -> list[Node]:
    """Each element, given its `depth`, its frame's `baseURI`, and the `near`est reference."""
    root: Node = {"children": tree, "depth": 0, "baseURI": url, "near": ""}
    for node in (nodes := list(walk([root]))):
        for child in node.get("children", ()):
            if isinstance(child, dict):
                child.setdefault("baseURI", node["baseURI"])
                child |= {"depth": node["depth"] + 1, "near": child.get("ref", node["near"])}
    return nodes[1:]


def own_text(node: Node) -> str:
    strings = (child for child in node.get("children", ()) if isinstance(child, str))
    return " ".join(filter(None, (node.get("name"), node.get("text"), *strings)))


def label(node: Node | str) -> str:
    if isinstance(node, str):
        return node
    inner = map(label, node.get("children", ()) if node["role"] not in FIELDS else ())
    text = "" if node["role"] in FIELDS else node.get("text")
    return node.get("name") or text or " ".join(filter(None, inner))


def link(node: Node) -> str:
    """Where a link leads, if it is an ordinary one and not a button in disguise."""
    if node.get("url", "#") in ("", "#", "#!"):
        return ""
    try:
        address = str(urljoin(node["baseURI"], node["url"]))
    except ValueError:
        return ""
    return address if address.startswith(("http://", "https://", "file://")) else ""


def render(tree: Sequence[Node | str], number: Callable[[Node], int], links: bool) -> list[str]:
    """`number` gives a control the reference that the model will know it by."""

    def children(nodes: Sequence[Node | str]) -> str:
        # A field has its label as its name, so the label need not be there twice.
        names = {n.get("name") for n in nodes if isinstance(n, dict) and n["role"] in CONTROLS}
        texts = (n if isinstance(n, str) else element(n) for n in nodes)
        return " ".join(text for text in texts if text.strip() not in names)

    def element(node: Node) -> str:
        role, inner = node["role"], node.get("children", ())
        if _is_control(node):
            nested = any(map(_is_control, walk(inner)))
            shown = _control(node, number(node), nested, links)
            return f"{shown} {children(inner)}" if nested else shown
        if role == "row" and not any(n["role"] in ("row", "iframe") for n in walk(inner)):
            return "\n" + " | ".join(" ".join(children([cell]).split()) for cell in inner) + "\n"
        body = children(inner) or node.get("text") or node.get("name", "")
        if role in TITLED and node.get("name", "") not in body:
            body = f"{node['name']}\n{body}"
        if role in INLINE:
            return f"(image: {body})" if role == "img" and body else body
        if role == "heading" and body.strip():
            return f"\n{'#' * node.get('level', 2)} {body.strip()}\n"
        if role in ANNOUNCED and body.strip():
            return f"\n{role}: {body.strip()}\n"
        return f"\n{body}\n"

    return [line for raw in children(tree).split("\n") if (line := " ".join(raw.split()))]


def _is_control(node: Node) -> bool:
    return "ref" in node and (node["role"] in CONTROLS or node.get("cursor") == "pointer")


def _control(node: Node, number: int, nested: bool, links: bool) -> str:
    role = node["role"] if node["role"] in CONTROLS else "clickable"
    facts = [str(number), link(node) if links else ""]
    facts += [role] * (role != "link") + [state for state in STATES if node.get(state)]
    if role in FIELDS:
        choices = [] if nested else [n for n in walk([node]) if n["role"] == "option"]
        chosen = ", ".join(label(choice) for choice in choices if choice.get("selected"))
        value = chosen or own_text(node | {"name": ""})
        facts.append(f'= "{value}"' if value else node.get("placeholder", ""))
        if choices:
            facts.append("of " + " | ".join(map(label, choices[:MOST_CHOICES])))
            facts.append("| …" if choices[MOST_CHOICES:] else "")
    name = node.get("name", "") if nested else label(node)
    return f"[{name}]({' '.join(filter(None, facts))})"


def changes(old: Sequence[str], new: Sequence[str]) -> list[str] | None:
    """Lines that came (+) and went (-), or None if the whole page says it better."""
    came, went = _extra(new, old), _extra(old, new)
    kept = [line for index, line in enumerate(new) if index not in came]
    if kept != [line for index, line in enumerate(old) if index not in went]:
        return None
    redrawn = {ref for index in came for ref in REF.findall(new[index])}
    lines = [
        f"- {_short(old[index])}"
        for index in sorted(went)
        if not ((refs := REF.findall(old[index])) and redrawn.issuperset(refs))
    ]
    for index in sorted(came):
        if index and index - 1 not in came and not REF.search(new[index]):
            lines.append(f"  {_short(new[index - 1])}")  # Bare text needs its place shown.
        lines.append(f"+ {new[index]}")
    return lines if sum(map(len, lines)) <= sum(map(len, new)) * 0.6 else None


def matching(lines: Sequence[str], wanted: str) -> list[str]:
    """The lines that hold `wanted`, each with the one before it and two after."""
    hits = [index for index, line in enumerate(lines) if wanted.casefold() in line.casefold()]
    shown = {near for index in hits for near in range(max(index - 1, 0), index + 3)}
    found = []
    for index in sorted(shown & set(range(len(lines)))):
        found += ["…"] * (index - 1 not in shown) + [lines[index]]
    return found


def _extra(lines: Sequence[str], others: Sequence[str]) -> set[int]:
    """The places in `lines` that `others` has no line for."""
    left, extra = Counter(others), set()
    for index, line in enumerate(lines):
        left[line] -= 1
        if left[line] < 0:
            extra.add(index)
    return extra


def _short(line: str) -> str:
    return line if len(line) <= 80 else f"{line[:79]}…"
