"""The vendors, as data, and the settings that name a model."""

import re
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from msgspec import Meta, Struct
from msgspec.structs import replace

from harness.agent.budget import Price
from harness.host.config import MISSING, Config
from harness.host.language import Text

Protocol = Literal["chat", "messages", "responses"]
Positive = Annotated[int, Meta(ge=1)]

NO_VENDOR = Text(
    "must be one of: {known}. For any other, set base_url instead.",
    "应为以下之一：{known}。其他服务请改为设置 base_url。",
)
NOT_URL = Text(
    "must be an address such as https://example.com/v1.", "应为 https://example.com/v1 这样的地址。"
)
NOT_KEY = Text(
    "holds a space or a character that no key has. Copy the key again.",
    "含有空格或密钥中不会出现的字符，请重新复制。",
)


class Vendor(Struct, frozen=True):
    title: str
    url: str
    model: str = ""
    """The default."""
    variable: str = ""
    """Where its key usually is in the environment. Empty if it needs none."""
    prices: str = ""
    """Its id in genai-prices."""
    protocol: Protocol = "chat"
    abroad: str = ""
    """Its address for accounts outside mainland China, whose keys work only there."""
    needs: frozenset[str] = frozenset()
    """What it demands on every reply in the history, even one that it did not write."""
    window: int = 128_000
    free: bool = False


VENDORS = {
    "deepseek": Vendor(
        title="DeepSeek",
        url="https://api.deepseek.com/v1",
        model="deepseek-flash",
        variable="DEEPSEEK_API_KEY",
        prices="deepseek",
        needs=frozenset({"reasoning_content"}),
    ),
    "kimi": Vendor(
        title="Kimi",
        url="https://api.moonshot.cn/v1",
        model="kimi-k3.2-flash",
        variable="MOONSHOT_API_KEY",
        prices="moonshotai",
        abroad="https://api.moonshot.ai/v1",
        needs=frozenset({"reasoning_content"}),
    ),
    "qwen": Vendor(
        title="Qwen",
        url="https://dashscope.aliyuncs.com/compatible-mode/v1",
        model="qwen-plus",
        variable="DASHSCOPE_API_KEY",
        abroad="https://dashscope-intl.aliyuncs.com/compatible-mode/v1",
    ),
    "glm": Vendor(
        title="GLM",
        url="https://open.bigmodel.cn/api/paas/v4",
        model="glm-5.4",
        variable="ZHIPUAI_API_KEY",
        prices="zhipuai",
        abroad="https://api.z.ai/api/paas/v4",
    ),
    "openai": Vendor(
        title="OpenAI",
        url="https://api.openai.com/v1",
        model="gpt-6.1-terra",
        variable="OPENAI_API_KEY",
        prices="openai",
        protocol="responses",
    ),
    "anthropic": Vendor(
        title="Anthropic",
        url="https://api.anthropic.com/v1",
        model="claude-sonnet-5-6",
        variable="ANTHROPIC_API_KEY",
        prices="anthropic",
        protocol="messages",
    ),
    "gemini": Vendor(
        title="Gemini",
        url="https://generativelanguage.googleapis.com/v1beta/openai",
        model="gemini-3.8-flash",
        variable="GEMINI_API_KEY",
        prices="google",
        needs=frozenset({"thought_signature"}),
    ),
    "openrouter": Vendor(
        title="OpenRouter",
        url="https://openrouter.ai/api/v1",
        model="google/gemini-3.8-flash",
        variable="OPENROUTER_API_KEY",
        prices="openrouter",
    ),
    "ollama": Vendor("Ollama", "http://127.0.0.1:11434/v1", window=16_384, free=True),
    "local": Vendor(
        "llama.cpp", "", "unsloth/Qwen3.5-4B-GGUF/Qwen3.5-4B-Q4_K_M.gguf", window=16_384, free=True
    ),
}
OTHER = Vendor("", "")


class Endpoint(Struct, frozen=True):
    provider: str = ""
    """A preset: deepseek, kimi, qwen, glm, openai, anthropic, gemini, openrouter, ollama, or
    local for the embedded server."""
    base_url: str = ""
    """The address of any other service, which usually ends in `/v1`."""
    protocol: Protocol | None = None
    """What it speaks. The default is the preset's, else `chat`."""
    name: str = ""
    """The model. For `local`, a GGUF file's path, or `owner/repository/file.gguf` on Hugging Face."""
    api_key: str = ""
    """The key. It is best kept in `.env`."""
    proxy: str = ""
    """A proxy for this model alone, or `none`. The default is the system's."""
    window: Positive | None = None
    """How many tokens the model can hold. The default is the known size, else the preset's."""
    max_tokens: Positive | None = None
    """The longest reply. The default is the service's own, or 16,384 under `messages`."""
    images: bool | None = None
    """Whether the model sees images. The default is to try, unless `[model.vision]` is set."""
    timeout: Annotated[float, Meta(gt=0)] | None = None
    """Seconds of silence after which a call is given up: 120, or 900 for a model on this machine."""
    retries: Annotated[int, Meta(ge=0)] = 3
    """How often a failed call is tried again. With a fallback at hand, once at most."""
    price: Price | None = None
    """What the model costs, if the built-in list lacks it or is wrong."""
    extra: dict[str, Any] = {}
    """Added to each request as it is, such as `reasoning_effort = "low"`."""
    template: str = ""
    """For `local`: a Jinja file to use in place of the model's own chat template."""

    @property
    def vendor(self) -> Vendor:
        return VENDORS.get(self.provider, OTHER)

    @property
    def host(self) -> str:
        return urlsplit(self.base_url).hostname or ""

    @property
    def label(self) -> str:
        name = re.split(r"[/\\]", self.name)[-1] if self.provider == "local" else self.name
        return f"{name} ({self.vendor.title or self.host})"

    @property
    def identity(self) -> str:
        """Two endpoints with the same identity can read each other's reasoning."""
        return f"{self.protocol}:{self.host}:{self.name}"


class ModelConfig(Endpoint, frozen=True):
    light: Endpoint | None = None
    """A cheaper model for background work. If it names no service, it uses that of `[model]`."""
    vision: Endpoint | None = None
    """Describes images for a model that reads only text. It takes its service likewise."""
    fallback: Endpoint | None = None
    """Takes over while the others fail. It takes its service likewise."""


def has_model(config: Config) -> bool:
    section = config.section("model", ModelConfig)
    return bool(section.provider or section.base_url)


def read_endpoints(config: Config) -> dict[str, Endpoint]:
    """The configured models by role (main, light, vision, fallback), with presets filled in."""
    if not has_model(config):
        return {}
    section = config.section("model", ModelConfig)
    main = _checked(with_preset(section), config, "model")
    endpoints = {"main": main}
    for role in ("light", "vision", "fallback"):
        if endpoint := getattr(section, role):
            if not endpoint.base_url and endpoint.provider.lower() in ("", main.provider):
                # A key is passed on only together with the address that it belongs to.
                shared = ("provider", "base_url", "protocol", "api_key", "proxy")
                endpoint = replace(
                    endpoint,
                    **{key: getattr(endpoint, key) or getattr(main, key) for key in shared},
                )
            endpoints[role] = _checked(with_preset(endpoint), config, f"model.{role}")
    return endpoints


def with_preset(endpoint: Endpoint) -> Endpoint:
    """Fill in what the vendor implies, and forgive an address pasted too long or too short."""
    url = re.sub(r"(/chat/completions|/messages|/responses)?/*$", "", endpoint.base_url, count=1)
    if url.count("/") == 2 or (url and endpoint.protocol == "messages" and url[-3:] != "/v1"):
        url += "/v1"
    known = (name for name, each in VENDORS.items() if url and url in (each.url, each.abroad))
    provider = endpoint.provider.lower() or next(known, "")
    preset = VENDORS.get(provider, OTHER)
    return replace(
        endpoint,
        provider=provider,
        base_url=url or preset.url,
        protocol=endpoint.protocol or preset.protocol,
        name=endpoint.name or preset.model,
    )


def is_url(text: str) -> bool:
    return bool(re.fullmatch(r"https?://([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?(/\S*)?", text))


def is_key(text: str) -> bool:
    return bool(re.fullmatch(r"[!-~]*", text))


def _checked(endpoint: Endpoint, config: Config, table: str) -> Endpoint:
    vendor = endpoint.vendor
    if endpoint.provider and vendor is OTHER:
        raise config.problem(f"{table}.provider", NO_VENDOR(known=", ".join(VENDORS)))
    if endpoint.base_url and not is_url(endpoint.base_url):
        raise config.problem(f"{table}.base_url", NOT_URL())
    if not endpoint.name:
        raise config.problem(f"{table}.name", MISSING())
    if vendor.variable and endpoint.base_url == vendor.url and not endpoint.api_key:
        raise config.problem(f"{table}.api_key", MISSING())
    if not is_key(endpoint.api_key):
        raise config.problem(f"{table}.api_key", NOT_KEY())
    return endpoint
