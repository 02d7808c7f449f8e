"""Settings from `config.toml`, `.env` and the environment, each overriding the one before.

A section is a `msgspec.Struct` that lives beside the code it configures. The docstring under each
field is its entry in the generated reference.
"""

import difflib
import io
import json
import os
import tomllib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin

import msgspec

from harness.host.errors import Problem
from harness.host.home import write_private
from harness.host.language import Text
from harness.host.secrets import Secrets

T = TypeVar("T")
Key = tuple[str, ...]

SECRET_KEYS = ("token", "api_key", "password")

NOT_UTF8 = Text(
    "{file} is not UTF-8 text. Save it again with the encoding UTF-8.",
    "{file} 不是 UTF-8 文本。请以 UTF-8 编码重新保存。",
)
NOT_TOML = Text(
    "{file} is not valid TOML: {why}. Put text in straight quotes, "
    "and a Windows path in single ones: 'C:\\Users'.",
    "{file} 不是有效的 TOML：{why}。文本要放在英文半角引号里，Windows 路径用单引号：'C:\\Users'。",
)
UNKNOWN = Text("is not a setting. Did you mean {near}?", "不是有效的设置项。是不是想写 {near}？")
UNLIKE = Text("is not a setting. Use one of: {known}.", "不是有效的设置项。可用的有：{known}。")
MISSING = Text("is missing. Add it.", "未设置，请补上。")
NOT_TABLE = Text("must be a section: write [{key}].", "应为一个小节：请写成 [{key}]。")
WRONG = Text("must be {wanted}.", "应为{wanted}。")
CHOICES = Text("one of: {known}", "以下之一：{known}")
WANTED: dict[object, Text] = {
    int: Text("a whole number", "整数"),
    float: Text("a number", "数字"),
    bool: Text("true or false", " true 或 false"),
    str: Text("text in quotes", "带引号的文本"),
}


class Config:
    def __init__(self, home: Path, prefix: str, environ: Mapping[str, str] = os.environ) -> None:
        self.path, self.env_path = home / "config.toml", home / ".env"
        self.secrets = Secrets()
        self.sections: dict[str, Any] = {}
        """The type of each section that has been read."""
        self._prefix, self._environ = f"{prefix.upper()}_", environ
        self.reload()

    def reload(self) -> None:
        try:
            self._values = tomllib.loads(_text(self.path))
        except tomllib.TOMLDecodeError as error:
            raise Problem(NOT_TOML(file=self.path, why=error)) from None
        self._sources: dict[Key, str] = {}
        if saved := _text(self.env_path):
            from dotenv import dotenv_values

            self._overlay(dotenv_values(stream=io.StringIO(saved), interpolate=False), ".env")
        self._overlay(self._environ, "environment")

    def section(self, name: str, kind: type[T]) -> T:
        """Read a section as a Struct, or as `dict[str, Struct]` for `[name.anything]`."""
        self.sections[name] = kind
        return cast(T, self._read(self._values.get(name, {}), kind, (name,)))

    def check(self) -> None:
        """Once every part has read its section, refuse those that none asked for."""
        self._refuse_unknown(self._values, self.sections, ())

    def problem(self, key: str, remedy: str) -> Problem:
        """An error about a dotted key, naming where it was set."""
        return self._problem(tuple(key.split(".")), remedy)

    def from_environment(self) -> dict[str, object]:
        """The settings that were given as variables, by dotted key."""
        return {
            ".".join(key): value
            for key, value in leaves(self._values)
            if self._sources.get(key, "").startswith("environment")
        }

    def proxies(self) -> list[str]:
        return [str(value).strip() for key, value in leaves(self._values) if key[-1] == "proxy"]

    def save(self, changes: Mapping[str, object]) -> None:
        """Set dotted keys, keeping comments. None removes a key, and secrets go to `.env`."""
        import dotenv
        import tomlkit

        document = tomlkit.parse(_text(self.path))
        for dotted, value in changes.items():
            *tables, name = key = tuple(dotted.split("."))
            variable = self._prefix + "__".join(key).upper()
            in_env = name in SECRET_KEYS or self._sources.get(key, "").startswith(".env")
            if in_env:
                write_private(self.env_path, _text(self.env_path))
                if value is not None:
                    text = value if isinstance(value, str) else json.dumps(value)
                    dotenv.set_key(self.env_path, variable, text)
                elif key in self._sources:
                    dotenv.unset_key(self.env_path, variable)
            table: Any = document
            if in_env or value is None:
                for part in tables:
                    table = table.get(part, {})
                table.pop(name, None)
            else:
                for part in tables:
                    table = table.setdefault(part, {})
                table[name] = value
        write_private(self.path, tomlkit.dumps(document))
        self.reload()

    def _overlay(self, variables: Mapping[str, str | None], source: str) -> None:
        for variable, value in variables.items():
            if not (variable.startswith(self._prefix) and "__" in variable and value):
                continue
            key = tuple(variable.removeprefix(self._prefix).lower().split("__"))
            table = self._values
            for depth, part in enumerate(key[:-1], 1):
                if part not in table:
                    self._sources[key[:depth]] = f"{source} ({variable})"
                table = self._table(table.setdefault(part, {}), key[:depth])
            table[key[-1]] = value
            self._sources[key] = f"{source} ({variable})"

    def _read(self, value: Any, kind: Any, key: Key) -> Any:
        origin, inner = get_origin(kind), get_args(kind)
        if origin in (Union, UnionType) and inner[1:] == (NoneType,):
            return self._read(value, inner[0], key)
        if origin is dict:
            items = self._table(value, key).items()
            return {name: self._read(item, inner[1], (*key, name)) for name, item in items}
        if origin in (list, tuple):
            return origin(self._read(item, inner[0], key) for item in _items(value))
        if isinstance(kind, type) and issubclass(kind, msgspec.Struct):
            return self._struct(self._table(value, key), kind, key)
        return self._scalar(value, kind, key)

    def _struct(self, table: dict[str, Any], kind: type[msgspec.Struct], key: Key) -> Any:
        fields = {field.name: field for field in msgspec.structs.fields(kind)}
        self._refuse_unknown(table, fields, key)
        for name, field in fields.items():
            if field.required and name not in table:
                raise self._problem((*key, name), MISSING())
        return kind(**{n: self._read(v, fields[n].type, (*key, n)) for n, v in table.items()})

    def _scalar(self, value: Any, kind: Any, key: Key) -> Any:
        if isinstance(value, str) or (kind is str and type(value) is int):
            value = str(value).strip()
            if key[-1] in SECRET_KEYS and len(value) >= 8:
                self.secrets.add(".".join(key), value)
        try:
            return msgspec.convert(value, kind, strict=False)
        except msgspec.ValidationError as error:
            if get_origin(kind) is Literal:
                remedy = WRONG(wanted=CHOICES(known=", ".join(map(str, get_args(kind)))))
            else:
                remedy = WRONG(wanted=WANTED[kind]()) if kind in WANTED else f"- {error}."
            raise self._problem(key, remedy) from None

    def _table(self, value: Any, key: Key) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise self._problem(key, NOT_TABLE(key=".".join(key)))
        return value

    def _refuse_unknown(self, names: Collection[str], known: Collection[str], key: Key) -> None:
        for name in names:
            if name not in known:
                near = difflib.get_close_matches(name.lower(), known, 1)
                remedy = UNKNOWN(near=near[0]) if near else UNLIKE(known=", ".join(sorted(known)))
                raise self._problem((*key, name), remedy)

    def _problem(self, key: Key, remedy: str) -> Problem:
        return Problem(f"{self._sources.get(key, self.path)}: {'.'.join(key)} {remedy}")


def leaves(table: dict[str, Any], above: Key = ()) -> Iterator[tuple[Key, Any]]:
    for name, value in table.items():
        if isinstance(value, dict):
            yield from leaves(value, (*above, name))
        else:
            yield (*above, name), value


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig") if path.exists() else ""
    except UnicodeDecodeError:
        raise Problem(NOT_UTF8(file=path)) from None


def _items(value: Any) -> list[Any]:
    """A list, however it came: as itself, as one item, or as JSON in a variable."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        try:
            return list(json.loads(value))
        except ValueError:
            return [value]
    return value if isinstance(value, list) else [value]
