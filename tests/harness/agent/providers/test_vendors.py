import pytest

from harness.agent.providers.vendors import read_endpoints
from harness.host.config import Config
from harness.host.errors import Problem


@pytest.fixture
def read(tmp_path):
    def read_it(toml, **environ):
        (tmp_path / "config.toml").write_text(f"[model]\n{toml}", encoding="utf-8")
        return read_endpoints(Config(tmp_path, "pa", environ))

    return read_it


@pytest.mark.parametrize("tail", ["", "/", "/v1", "/v1/", "/v1/chat/completions", "/v1 "])
def test_an_address_as_people_paste_it(read, tail):
    main = read(f"base_url = 'https://api.deepseek.com{tail}'\napi_key = 'k'")["main"]
    assert (main.base_url, main.provider) == ("https://api.deepseek.com/v1", "deepseek")


def test_a_messages_address_as_vendors_publish_it(read):
    main = read("base_url = 'https://a.example/anthropic'\nprotocol = 'messages'\nname = 'x'")[
        "main"
    ]
    assert main.base_url == "https://a.example/anthropic/v1"


def test_a_key_stays_with_its_service(read):
    roles = read(
        "provider = 'Anthropic'\napi_key = 'k'\nlight.name = 'small'\n"
        "fallback = { base_url = 'https://a.example/v1', name = 'x' }\n"
        "vision = { provider = 'ollama', name = 'y' }"
    )
    assert {role: (each.api_key, each.protocol) for role, each in roles.items()} == {
        "main": ("k", "messages"),
        "light": ("k", "messages"),
        "fallback": ("", "chat"),
        "vision": ("", "chat"),
    }


@pytest.mark.parametrize(
    ("toml", "complaint"),
    [
        ("provider = 'deepsek'", "model.provider must be one of: deepseek"),
        ("provider = 'openai'", "model.api_key is missing"),
        ("provider = 'openai'\napi_key = 'sk-…abc'", "model.api_key holds"),
        ("base_url = 'a.example/v1'\nname = 'x'", "model.base_url must be an address"),
        ("base_url = 'https://a.example/v1'", "model.name is missing"),
        ("provider = 'local'\nfallback.provider = 'kimi'", "model.fallback.api_key is missing"),
    ],
)
def test_a_bad_setting_is_named(read, toml, complaint):
    with pytest.raises(Problem, match=f"config.toml: {complaint}"):
        read(toml, OPENAI_API_KEY="never used unasked")
