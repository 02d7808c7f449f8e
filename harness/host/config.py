"""Settings from `config.toml`, `.env` and the environment, each overriding the one before.

A section is a `msgspec.Struct` that lives beside the code it configures. The docstring under each
field is its entry in the generated reference.
"""

import difflib
import io
import json
import os
import re
import tomllib
import unicodedata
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
INVISIBLE = "\u200b\u200e\u200f\u2060\ufeff"
"""What copying from a page or a chat leaves around a value."""
PROXY = re.compile(r"|none|((https?|socks5h?)://)?(\S*@)?(\[[\w:]+\]|[\w.-]+)(:\d{1,5})?/?", re.A)
# In double quotes, TOML reads the start of C:\temp or D:\notes as a tab or a new line.
MANGLED_PATH = re.compile(r"[A-Za-z]:[\b\t\n\f\r]")

NOT_UTF8 = Text(
    "{file} is not UTF-8 text. Save it again with the encoding UTF-8.",
    "{file} 不是 UTF-8 文本。请以 UTF-8 编码重新保存。",
)
NOT_TOML = Text(
    "{file} is not valid TOML: {why}. Put text in straight quotes, "
    "and a Windows path in single ones: 'C:\\Users'.",
    "{file} 不是有效的 TOML：{why}。文本要放在英文半角引号里，Windows 路径用单引号：'C:\\Users'。",
)
STRAY = Text(
    " That line has the character {name}: type it again with the English keyboard.",
    "该行含有字符 {name}，请切换到英文输入法重新输入。",
)
NOT_VARIABLE = Text(
    "{file}, line {line}: write it as NAME=value, with straight quotes or none.",
    "{file} 第 {line} 行：请写成 NAME=value，使用英文半角的等号和引号。",
)
MISNAMED = Text(
    "{file}: {name} would be ignored. Write {prefix}SECTION__KEY, in capitals and with two "
    "underscores after the section.",
    "{file}：{name} 不会生效。请写成 {prefix}SECTION__KEY：全部大写，小节名之后是两个下划线。",
)
HIDDEN_SUFFIX = Text(
    "Notepad saved {file} with .txt at the end. Rename it to {name}.",
    "记事本在 {file} 末尾加了 .txt，请把它重命名为 {name}。",
)
NOT_PROXY = Text(
    "must be like http://127.0.0.1:7890 or socks5://127.0.0.1:1080, or none.",
    "应形如 http://127.0.0.1:7890 或 socks5://127.0.0.1:1080，或填 none。",
)
BACKSLASH = Text(
    "looks like a Windows path in double quotes. Use single ones: 'C:\\Users'.",
    "像是写在双引号里的 Windows 路径。请改用单引号：'C:\\Users'。",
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
            self._values = tomllib.loads(text := _text(self.path))
        except tomllib.TOMLDecodeError as error:
            raise Problem(NOT_TOML(file=self.path, why=error) + _stray(text, error)) from None
        self._sources: dict[Key, str] = {}
        if saved := _text(self.env_path):
            self._overlay(dict(self._variables(saved)), ".env")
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

    def _variables(self, text: str) -> Iterator[tuple[str, str]]:
        from dotenv.parser import parse_stream

        for name, value, (typed, first), error in parse_stream(io.StringIO(text)):
            if error or (name and value is None) or re.match(r"[^=#]*=\s*[“‘]", typed):
                line = first + typed.removesuffix(typed.lstrip()).count("\n")
                raise Problem(NOT_VARIABLE(file=self.env_path, line=line))
            if name and value and name.upper().startswith(self._prefix):
                if not (name.startswith(self._prefix) and "__" in name):
                    raise Problem(MISNAMED(file=self.env_path, name=name, prefix=self._prefix))
                yield name, value

    def _overlay(self, variables: Mapping[str, str], source: str) -> None:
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
            if MANGLED_PATH.match(value := str(value)):
                raise self._problem(key, BACKSLASH())
            value = value.strip().strip(INVISIBLE).strip()
            if key[-1] == "proxy" and not PROXY.fullmatch(value):
                raise self._problem(key, NOT_PROXY())
            if kind in (int, float, bool) or get_origin(kind) is Literal:
                value = unicodedata.normalize("NFKC", value).lower()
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


def _stray(text: str, error: tomllib.TOMLDecodeError) -> str:
    """Names a character that looks right and is not, such as a full-width space or equals sign."""
    if place := re.search(r"line (\d+), column (\d+)", str(error)):
        found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
        if not found.isascii():
            return STRAY(name=unicodedata.name(found, ascii(found)))
    return ""


def _text(path: Path) -> str:
    if not path.exists() and (misnamed := path.with_name(f"{path.name}.txt")).exists():
        raise Problem(HIDDEN_SUFFIX(file=misnamed, name=path.name))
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
