import asyncio

import pytest
from msgspec.structs import replace
from prompt_toolkit.application import create_app_session
from prompt_toolkit.input import create_pipe_input
from prompt_toolkit.output import DummyOutput

from harness.agent.providers import embedded
from harness.agent.providers.vendors import VENDORS, has_model, read_endpoints
from harness.cli.model_choice import choose_model
from harness.cli.wizard import Wizard
from harness.host.config import Config
from pa.commands.program import PA
from tests.keyboard import DOWN, ENTER, UP, typing_at
from tests.standins.model import ModelStandin
from tests.support import Program, free_port

KEY = "sk-a-dummy-key"


@pytest.fixture
def config(tmp_path, model, monkeypatch):
    for name, vendor in VENDORS.items():
        monkeypatch.setitem(VENDORS, name, replace(vendor, url=model.url, abroad=""))
    monkeypatch.setenv("PA_HOME", str(tmp_path))
    return Config(tmp_path, "pa", {})


async def choose(config, *keys, environ=None):
    def run():
        with create_pipe_input() as pipe, create_app_session(pipe, DummyOutput()):
            pipe.send_text("".join(keys))
            pipe.close()
            choose_model(Wizard(PA), environ or {})

    await asyncio.to_thread(run)
    config.reload()
    return read_endpoints(config)["main"]


async def test_a_pasted_key_is_checked_and_kept_out_of_the_config(config, model, capsys):
    model.key, model.models = KEY, ["another", VENDORS["deepseek"].model]
    assert not has_model(config)
    chosen = await choose(config, ENTER, "sk-wrong\r", ENTER, ENTER, f" {KEY} \r", ENTER)
    assert (chosen.provider, chosen.name, chosen.api_key) == ("deepseek", model.models[1], KEY)
    assert "401 Incorrect API key" in capsys.readouterr().out
    assert KEY not in config.path.read_text()


async def test_a_second_key_goes_to_the_vendor_that_refused_the_first(config, model):
    model.key = KEY
    chosen = await choose(config, DOWN, ENTER, "sk-wrong\r", ENTER, ENTER, f"{KEY}\r", ENTER)
    assert (chosen.provider, chosen.api_key) == ("kimi", KEY)


async def test_a_key_in_the_environment_is_used_only_if_chosen(config, model):
    environ = {"OPENAI_API_KEY": KEY}
    chosen = await choose(config, DOWN, ENTER, "sk-pasted\r", ENTER, environ=environ)
    assert (chosen.provider, chosen.api_key) == ("deepseek", "sk-pasted")
    chosen = await choose(config, UP, ENTER, ENTER, environ=environ)
    assert (chosen.provider, chosen.api_key) == ("openai", KEY)


async def test_a_key_from_the_vendors_other_site_is_recognised(config, model):
    model.key = "sk-mainland"
    async with ModelStandin(key=KEY) as abroad:
        VENDORS["kimi"] = replace(VENDORS["kimi"], abroad=abroad.url)
        chosen = await choose(config, DOWN, ENTER, f"{KEY}\r", ENTER)
    assert (chosen.provider, chosen.base_url) == ("kimi", abroad.url)


async def test_another_service_gets_none_of_the_last_ones_settings(config, model):
    VENDORS.update({name: replace(vendor, url="") for name, vendor in VENDORS.items()})
    config.save({"model.provider": "kimi", "model.api_key": KEY, "model.window": 9})
    chosen = await choose(config, UP * 4, ENTER, f"{model.url}/\r", DOWN, ENTER, ENTER, ENTER)
    assert (chosen.base_url, chosen.protocol, chosen.name) == (model.url, "messages", "standin")
    assert (chosen.api_key, chosen.window) == ("", None)


async def test_ollama(config, model, capsys):
    assert (await choose(config, UP * 2, ENTER, ENTER)).label == "standin (Ollama)"
    VENDORS["ollama"] = replace(VENDORS["ollama"], url=f"http://127.0.0.1:{free_port()}/v1")
    with pytest.raises(EOFError):
        await choose(config, ENTER)
    assert "Ollama is not running" in capsys.readouterr().out


async def _loads(runtime):
    return "loaded"


async def test_a_model_file(config, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(embedded, "installed", lambda: True)
    (page := tmp_path / "page.gguf").write_text("<html>")
    (file := tmp_path / "我的 模型.gguf").write_bytes(b"GGUF")
    monkeypatch.setattr("harness.cli.model_choice._check", _loads)
    own = UP + ENTER + DOWN + ENTER
    chosen = await choose(config, own, f"{page}\r", own, f'"{file}"\r')
    assert (chosen.provider, chosen.name) == ("local", str(file))
    assert "page.gguf is not a GGUF file" in capsys.readouterr().out


async def test_a_failed_download_says_what_else_to_do(tmp_path, model):
    pytest.importorskip("huggingface_hub")
    pa = Program("pa", tmp_path)
    pa.env["HF_ENDPOINT"] = model.url
    with typing_at(pa, "chat") as keyboard:
        await keyboard.answer("Which model should", UP)
        await keyboard.answer("Which model file")
        await keyboard.see("could not get the model.*HF_ENDPOINT.*Which model should")
    assert not (pa.home / "config.toml").exists()
