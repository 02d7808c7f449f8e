import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from harness.host.language import speak
from tests.support import Program

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
# A shell's background job ignores Ctrl+C, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _isolated(monkeypatch):
    """No test sees this shell's proxy or language, or the last test's."""
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name == "LC_ALL":
            monkeypatch.delenv(name)
    monkeypatch.setenv("LANG", "C.UTF-8")
    speak("en")


@pytest.fixture
async def model():
    from tests.standins.model import ModelStandin

    async with ModelStandin() as standin:
        yield standin


@pytest.fixture
async def telegram():
    from tests.standins.telegram import TelegramStandin

    async with TelegramStandin() as standin:
        yield standin


@pytest.fixture
async def pa(tmp_path, model, telegram):
    """The real program, pointed at both stand-ins and not yet started."""
    program = Program("pa", tmp_path).set(
        model__base_url=model.url,
        model__name="standin",
        model__api_key="dummy-model-key",
        telegram__base_url=telegram.url,
        telegram__token=telegram.token,
        telegram__owner_id=telegram.owner_id,
    )
    yield program
    try:
        await program.stop()
    finally:
        print(program.output[-20_000:])


@pytest.fixture
async def open_hub(tmp_path, model):
    """Assembles the whole hub in this process, with no Telegram: `await open_hub(a__b="c")`.

    It is much quicker than a story. Opening again closes the last one, as a restart would.
    Services run only after `hub.start()`.
    """
    from pa.app import assemble

    opened = []

    async def open_it(**settings):
        while opened:
            await opened.pop().close()
        settings = {"model__base_url": model.url, "model__name": "standin"} | settings
        program = Program("pa", tmp_path).set(**settings)
        opened.append(assemble(program.home, program.env))
        return opened[-1]

    yield open_it
    for hub in opened:
        await hub.close()


@pytest.fixture
async def hub(open_hub):
    return await open_hub()


@pytest.fixture
def owner(hub):
    from tests.owner import Owner

    return Owner(hub)
