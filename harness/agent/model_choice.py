"""Asks in the terminal which model to use, for either agent."""

import asyncio
import importlib.util
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

import questionary
from msgspec.structs import replace

from harness.agent.providers import embedded, llama
from harness.agent.providers.faults import REMEDIES, Fault
from harness.agent.providers.vendors import VENDORS, Endpoint, is_key, is_url, with_preset
from harness.agent.providers.wire import list_models
from harness.host.config import Config
from harness.host.errors import Problem, describe
from harness.host.language import Text
from harness.host.network import Http

WHICH = Text("Which model should I use?", "要使用哪个模型？")
FOUND_KEY = Text("{title}, with the key in {variable}", "{title}，使用 {variable} 中的密钥")
PASTE_KEY = Text("{title}: paste a key", "{title}：粘贴密钥")
OTHER = Text("Another service, by its address", "其他服务：输入地址")
OLLAMA = Text("Ollama, running on this machine", "本机运行的 Ollama")
EMBEDDED = Text("No account: run a small model here", "无需账号：在本机运行一个小模型")
KEY = Text("API key:", "API 密钥：")
ANY_KEY = Text("API key (leave empty if it needs none):", "API 密钥（不需要则留空）：")
NOT_KEY = Text("That is not a key. Copy it again.", "这不是密钥，请重新复制。")
ADDRESS = Text(
    "Its address, such as https://example.com/v1:", "服务地址（如 https://example.com/v1）："
)
NOT_URL = Text("Begin with https:// or http://", "请以 https:// 或 http:// 开头")
PROTOCOL = Text("Which API does it speak?", "它使用哪种接口？")
PROTOCOLS = {
    "chat": "OpenAI Chat Completions",
    "messages": "Anthropic Messages",
    "responses": "OpenAI Responses",
}
NAME = Text("Model (Tab lists them):", "模型名称（按 Tab 查看列表）：")
UNCHECKED = Text("I could not check it: {why}. {remedy}", "无法验证：{why}。{remedy}")
ANYWAY = Text("Use it all the same?", "仍然使用吗？")
NO_OLLAMA = Text(
    "Ollama is not running, or has no model. Start it, and run: ollama pull qwen3.5:4b",
    "Ollama 未运行或没有模型。请启动它，然后运行：ollama pull qwen3.5:4b",
)
OLLAMA_WINDOW = Text(
    "Start Ollama with OLLAMA_CONTEXT_LENGTH=16384 or more, or it may silently cut the prompt.",
    "请以 OLLAMA_CONTEXT_LENGTH=16384 或更大的值启动 Ollama，否则它可能悄悄截断提示词。",
)
INSTALL = Text("Install llama.cpp with pip (about 100 MB)?", "用 pip 安装 llama.cpp（约 100 MB）？")
NOT_INSTALLED = Text(
    "It is not installed. Install it yourself, or choose another way: {command}",
    "尚未安装。请自行安装，或选择其他方式：{command}",
)
GGUF = Text("Which model file?", "使用哪个模型文件？")
DEFAULT_GGUF = Text(
    "Qwen3.5 4B (downloads 2.7 GB, needs about 4 GB of memory)",
    "Qwen3.5 4B（下载 2.7 GB，约需 4 GB 内存）",
)
OWN_GGUF = Text("Another GGUF file", "其他 GGUF 文件")
GGUF_NAME = Text(
    "Its path, or owner/repository/file.gguf on Hugging Face:",
    "文件路径，或 Hugging Face 上的 作者/仓库/文件.gguf：",
)
NOT_FETCHED = Text(
    "I could not get the model: {why}\nChoose it again to retry. Or set HTTPS_PROXY, or a mirror "
    "in HF_ENDPOINT; or download a GGUF file yourself (ModelScope has them) and give its path; "
    "or use Ollama or a key.",
    "无法获取模型：{why}\n再次选择即可重试。也可以设置 HTTPS_PROXY，或用 HF_ENDPOINT 指定镜像；"
    "或自行下载 GGUF 文件（魔搭社区上有）并输入路径；或改用 Ollama 或 API 密钥。",
)
NOT_GGUF = Text("{path} is not a GGUF file.", "{path} 不是 GGUF 文件。")
SAVED = Text("Using {model}. It is saved in {file}.", "将使用 {model}，已保存到 {file}。")


def choose_model(config: Config, environ: Mapping[str, str] = os.environ) -> None:
    """Ask until there is a model, and save it. Ctrl+C raises `KeyboardInterrupt`."""
    while True:
        try:
            if chosen := _choose(environ):
                break
        except Problem as problem:
            print(problem)
    # What described the last model goes with it.
    keys = ("provider", "base_url", "protocol", "name", "api_key", "window", "price", "template")
    config.save({f"model.{key}": getattr(chosen, key) or None for key in keys})
    print(SAVED(model=with_preset(chosen).label, file=config.path))


def _choose(environ: Mapping[str, str]) -> Endpoint | None:
    hosted = {name: vendor for name, vendor in VENDORS.items() if vendor.variable}
    choices = {
        FOUND_KEY(title=vendor.title, variable=vendor.variable): Endpoint(name, api_key=key)
        for name, vendor in hosted.items()
        if (key := environ.get(vendor.variable, "").strip()) and is_key(key)
    }
    choices |= {PASTE_KEY(title=vendor.title): Endpoint(name) for name, vendor in hosted.items()}
    choices |= {OTHER(): Endpoint(), OLLAMA(): Endpoint("ollama"), EMBEDDED(): Endpoint("local")}
    endpoint = choices[_select(WHICH(), list(choices))]
    if endpoint.provider == "local":
        return replace(endpoint, name=_gguf())
    if not endpoint.provider:
        url = _text(ADDRESS(), lambda text: is_url(text) or NOT_URL())
        named = [questionary.Choice(title, name) for name, title in PROTOCOLS.items()]
        protocol = questionary.select(PROTOCOL(), named).unsafe_ask()
        key = _text(ANY_KEY(), lambda text: is_key(text) or NOT_KEY(), secret=True)
        endpoint = Endpoint(base_url=url, protocol=protocol, api_key=key)
    elif endpoint.vendor.variable and not endpoint.api_key:
        key = _text(KEY(), lambda text: bool(text and is_key(text)) or NOT_KEY(), secret=True)
        endpoint = replace(endpoint, api_key=key)
    return _with_name(endpoint)


def _with_name(endpoint: Endpoint) -> Endpoint | None:
    names: list[str] = []
    try:
        endpoint, names = asyncio.run(_reach(endpoint))
    except Fault as fault:
        if endpoint.provider != "ollama":
            why = str(fault).replace(endpoint.api_key, "…") if endpoint.api_key else fault
            print(UNCHECKED(why=why, remedy=REMEDIES[fault.kind]()))
            if not questionary.confirm(ANYWAY(), default=False).unsafe_ask():
                return None
    if endpoint.provider == "ollama":
        if not names:
            raise Problem(NO_OLLAMA())
        print(OLLAMA_WINDOW())
    usual = endpoint.vendor.model
    usual = usual if usual in names or not names else names[0] if len(names) == 1 else ""
    name = questionary.autocomplete(
        NAME(), names or [usual], default=usual, validate=lambda text: len(text.split()) == 1
    ).unsafe_ask()
    return replace(endpoint, name=name.strip())


async def _reach(endpoint: Endpoint) -> tuple[Endpoint, list[str]]:
    """The endpoint that takes the key, and the models there."""
    http = Http()
    try:
        return endpoint, await list_models(http, replace(with_preset(endpoint), timeout=15))
    except Fault as fault:
        if fault.kind == "key" and endpoint.vendor.abroad and not endpoint.base_url:
            return await _reach(replace(endpoint, base_url=endpoint.vendor.abroad))
        raise
    finally:
        await http.close()


def _gguf() -> str:
    if not embedded.installed():
        _install()
    name = VENDORS["local"].model
    if _select(GGUF(), [DEFAULT_GGUF(), OWN_GGUF()]) == OWN_GGUF():
        # A file that is dragged into a terminal arrives in quotes.
        name = _text(GGUF_NAME(), bool).strip("\"'")
    try:
        path = Path(llama.fetch(name)).absolute()
        with path.open("rb") as file:
            magic = file.read(4)
    except Exception as error:  # The hub's client lets its HTTP library's errors through.
        raise Problem(NOT_FETCHED(why=describe(error)[:200])) from None
    if magic != b"GGUF":
        raise Problem(NOT_GGUF(path=path))
    return str(path)


def _install() -> None:
    command = [sys.executable, "-m", "pip", "install", *embedded.PACKAGES]
    if shutil.which("uv") and not importlib.util.find_spec("pip"):
        command = ["uv", "pip", "install", "--python", sys.executable, *embedded.PACKAGES]
    if not questionary.confirm(INSTALL()).unsafe_ask() or subprocess.call(command):
        raise Problem(NOT_INSTALLED(command=subprocess.list2cmdline(command)))
    importlib.invalidate_caches()


def _select(question: str, choices: list[str]) -> str:
    return str(questionary.select(question, choices).unsafe_ask())


def _text(question: str, valid: Callable[[str], bool | str], *, secret: bool = False) -> str:
    ask = questionary.password if secret else questionary.text
    return str(ask(question, validate=lambda text: valid(text.strip())).unsafe_ask()).strip()
