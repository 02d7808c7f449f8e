"""A scripted model for the browser, which finds each reference in what it was really sent."""

import re
from collections import deque

from tests.standins.model import call


def ref(text, name):
    """The reference of the control last shown under this name."""
    found = re.findall(rf"\[{re.escape(name)}\]\((\d+)", text)
    return found[-1] if found else name


def steps(text, *wanted):
    """Each of `wanted` is (verb, a control's name or None, and perhaps a value)."""
    return [
        {"do": verb, "ref": ref(text, name) if name else "", "value": value[0] if value else ""}
        for verb, name, *value in wanted
    ]


def act(*wanted):
    return lambda seen: call("browser_act", steps=steps(seen.text, *wanted))


def visit(url, **more):
    return call("browser_open", url=url, **more)


def fly(model, *plan):
    """Have the model give these replies in turn. One may be a function of the request."""
    left = deque(plan)

    def respond(seen):
        if left and seen.tools:  # Background calls, such as for memory, have no tools.
            reply = left.popleft()
            return reply(seen) if callable(reply) else reply
        return None

    model.respond = respond
