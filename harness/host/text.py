"""Text made to fit, on one line or within a length."""


def printable(text: str) -> str:
    """On one line, and without the control characters that would steer a terminal."""
    return "".join(filter(str.isprintable, " ".join(text.split())))


def beginning(text: str, most: int) -> str:
    """Its first `most` characters, and a mark if there were more."""
    return text if len(text) <= most else f"{text[:most]}…"


def both_ends(text: str, most: int) -> str:
    """About `most` characters, with the middle left out."""
    return text if len(text) <= most else f"{text[: most // 2]}\n[…]\n{text[-most // 2 :]}"
