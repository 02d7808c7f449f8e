"""Prompts are prose, and lie in a folder `prompts` beside the code that sends them."""

from pathlib import Path


def read_prompt(beside: str, name: str) -> str:
    """`beside` is the caller's `__file__`."""
    return (Path(beside).with_name("prompts") / f"{name}.md").read_text("utf-8").strip()
