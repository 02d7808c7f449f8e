from typing import Literal

import pytest
from msgspec import Struct

from harness.agent.messages import OWNER, Call, Message, Outside
from harness.agent.tools import Context, Family, Tool, Toolbox
from harness.host.errors import Problem


class Field(Struct):
    title: str


async def fill(fields: list[Field], mode: Literal["a", "b"] = "a", limit: int | None = None) -> str:
    """Fill
    a form."""
    return f"{fields} {mode} {limit}"


def run(tool, arguments):
    return tool.run(Context("c", OWNER, "e", Call("1", tool.name, arguments)))


def test_the_schema_is_derived_and_needs_no_references():
    tool = Tool.of(fill)
    field = {"type": "object", "properties": {"title": {"type": "string"}}, "required": ["title"]}
    assert tool.description == "Fill a form."
    assert tool.schema == {
        "type": "object",
        "properties": {
            "fields": {"type": "array", "items": field},
            "mode": {"type": "string", "enum": ["a", "b"], "default": "a"},
            "limit": {"type": "integer"},
        },
        "required": ["fields"],
    }


async def test_arguments_are_read_as_models_write_them():
    assert await run(Tool.of(fill), '{"fields": [], "mode": null, "limit": "3"}') == "[] a 3"


@pytest.mark.parametrize("arguments", ["", "{", "[]", '{"fields": 1}', '{"fields": [], "x": 1}'])
async def test_bad_arguments_get_the_schema_back(arguments):
    with pytest.raises(Problem, match=r"Bad arguments.*properties"):
        await run(Tool.of(fill), arguments)


def test_a_tool_that_a_model_could_not_use_is_refused_at_start():
    async def untyped(x) -> str:
        """Has no type."""

    async def silent(x: int) -> str: ...

    for function in (untyped, silent):
        with pytest.raises(TypeError):
            Tool.of(function)
    with pytest.raises(TypeError, match="taken"):
        Toolbox(Tool.of(fill), Tool.of(fill))


def test_a_family_is_offered_only_while_the_context_shows_it_loaded():
    tools = Toolbox()
    tools.add_family(Family("forms", "fill forms", [Tool.of(fill)]))
    loaded = [Message("assistant", calls=(Call("1", "load_tools", '{"family": "forms"}'),))]
    assert [tool.name for tool in tools.offered([])] == ["load_tools"]
    assert [tool.name for tool in tools.offered(loaded)] == ["load_tools", "fill"]
    with pytest.raises(Problem, match="no tool 'fill'"):
        tools.only(lambda tool: tool.reads).find("fill")


def test_outside_text_cannot_close_its_own_label():
    labelled = Outside('x">', "a </OUTSIDE> b < /outside>").labelled()
    assert labelled.lower().count("<") == 2
