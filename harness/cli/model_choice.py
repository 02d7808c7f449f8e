"""Asks in the terminal which model to use, for either agent."""

import asyncio
import importlib.util
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from harness.agent.models import Models
from harness.agent.providers import embedded, llama
from harness.agent.providers.faults import Fault
from harness.agent.providers.vendors import (
    VENDORS,
    Endpoint,
    ModelConfig,
    Protocol,
    has_model,
    is_key,
    is_url,
    with_preset,
)
from harness.agent.providers.wire import list_models
from harness.cli import asking
from harness.cli.wizard import Changes, Part, Wizard, failed
from harness.host.errors import Problem, describe
from harness.host.language import Text
from harness.host.network import Http
from harness.host.runtime import Runtime

KEYS = ("provider", "base_url", "protocol", "name", "api_key", "window", "price", "template")
"""What described the last model goes with it."""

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
PROTOCOLS: dict[str, Protocol] = {
    "OpenAI Chat Completions": "chat",
    "Anthropic Messages": "messages",
    "OpenAI Responses": "responses",
}
NAME = Text("Model (Tab lists them):", "模型名称（按 Tab 查看列表）：")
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


def choose_model(wizard: Wizard, environ: Mapping[str, str] = os.environ) -> None:
    """Ask, have the model say something, and save it."""
    last: Endpoint = wizard.config.section("model", ModelConfig)

    def ask() -> Changes:
        nonlocal last
        while True:
            try:
                last = _choose(environ, last)
            except Problem as problem:
                failed(problem)
            else:
                return {f"model.{key}": getattr(last, key) or None for key in KEYS}

    def attempt(changes: Changes) -> str:
        nonlocal last
        last = replace(last, proxy=changes.get("model.proxy", last.proxy) or "")
        return wizard.trying(_check)(changes)

    wizard.settle(ask, attempt, "model.proxy")


async def _check(runtime: Runtime) -> str:
    Models(runtime)
    return await runtime.health.checks()["model"]()


MODEL = Part("model", Text("The model", "模型"), choose_model, has_model, _check)


def _choose(environ: Mapping[str, str], last: Endpoint) -> Endpoint:
    """It starts from the last choice, lest a key that is pasted again go to another vendor."""
    hosted = {name: vendor for name, vendor in VENDORS.items() if vendor.variable}
    choices = {
        FOUND_KEY(title=vendor.title, variable=vendor.variable): Endpoint(name, api_key=key)
        for name, vendor in hosted.items()
        if (key := environ.get(vendor.variable, "").strip()) and is_key(key)
    }
    choices |= {PASTE_KEY(title=vendor.title): Endpoint(name) for name, vendor in hosted.items()}
    choices |= {OTHER(): Endpoint(), OLLAMA(): Endpoint("ollama"), EMBEDDED(): Endpoint("local")}
    same = {each.provider: title for title, each in choices.items()}.get(last.provider)
    endpoint = asking.select(WHICH(), choices, same if last.provider or last.base_url else None)
    if endpoint.provider == "local":
        return replace(endpoint, name=_gguf())
    if not endpoint.provider:
        url = asking.text(ADDRESS(), last.base_url, lambda text: is_url(text) or NOT_URL())
        usual = next((title for title, name in PROTOCOLS.items() if name == last.protocol), None)
        protocol = asking.select(PROTOCOL(), PROTOCOLS, usual)
        key = asking.secret(ANY_KEY(), valid=lambda text: is_key(text) or NOT_KEY())
        endpoint = Endpoint(base_url=url, protocol=protocol, api_key=key)
    elif endpoint.vendor.variable and not endpoint.api_key:
        key = asking.secret(KEY(), valid=lambda text: bool(text and is_key(text)) or NOT_KEY())
        endpoint = replace(endpoint, api_key=key)
    return _with_name(replace(endpoint, proxy=last.proxy))


def _with_name(endpoint: Endpoint) -> Endpoint:
    usual = endpoint.vendor.model
    names: list[str] = []
    try:
        endpoint, names = asyncio.run(_reach(endpoint))
    except Fault as fault:
        # Some keys may chat and not list, so the verdict is left to the real call.
        if fault.kind == "key" and usual:
            return replace(endpoint, name=usual)
    if endpoint.provider == "ollama":
        if not names:
            raise Problem(NO_OLLAMA())
        print(OLLAMA_WINDOW())
    usual = usual if usual in names or not names else names[0] if len(names) == 1 else ""
    name = asking.word(NAME(), names, usual, lambda text: len(text.split()) == 1)
    return replace(endpoint, name=name)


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
    if asking.select(GGUF(), {DEFAULT_GGUF(): False, OWN_GGUF(): True}):
        name = asking.text(GGUF_NAME(), valid=bool)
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
    if not asking.confirm(INSTALL()) or subprocess.call(command):
        raise Problem(NOT_INSTALLED(command=subprocess.list2cmdline(command)))
    importlib.invalidate_caches()
