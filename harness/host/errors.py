"""The one exception that is meant to be read."""


class Problem(Exception):
    """A failure whose message names the cause and the remedy.

    A person sees it without a traceback, and a model gets it as a tool's error.
    """


def describe(error: BaseException) -> str:
    """Any exception as one line."""
    text = " ".join(str(error).split())
    if isinstance(error, Problem):
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
