"""A real model, on the embedded server, does the job. Run it with `-m slow -s`.

It needs the `local` extra. SMOLLM_GGUF names a file made by `smollm.py`; without it one is built.
"""

import asyncio
import os
from pathlib import Path

import psutil
import pytest

from harness.agent.transcript import Transcript
from harness.host.database import Database
from harness.host.secrets import Secrets
from tests.stories.smollm import build
from tests.support import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]


async def test_a_telegram_message_leads_to_a_tool_call_and_an_answer(pa, telegram, tmp_path):
    gguf = os.environ.get("SMOLLM_GGUF") or await asyncio.to_thread(build, tmp_path / "smol.gguf")
    pa.set(
        model__base_url=None,
        model__api_key=None,
        model__provider="local",
        model__name=Path(gguf).resolve(),
        model__template=Path(__file__).with_name("smollm.jinja"),
        model__window=8192,
        model__max_tokens=120,
    ).configure("[model.extra]\ntemperature = 0")
    pa.workspace.mkdir()
    (pa.workspace / "locker.txt").write_text("The locker code is 4827.")
    await pa.start()
    await pa.ready()
    transcript = Transcript(db := Database(pa.home / "pa.db"), Secrets())

    def said():
        return [message for _, message in transcript.since(0, 100)]

    def answers():
        assert "ERROR" not in pa.output
        return [message for message in said() if message.role == "assistant" and not message.calls]

    # Given a bare name, this model makes up a folder for it.
    telegram.say("Read the file ./locker.txt and tell me the locker code.")
    try:
        await eventually(answers, timeout=1500)
        exchange = said()
    finally:
        for message in said():
            print(
                f"{message.role}: {message.content}", *(c.name + c.arguments for c in message.calls)
            )
        db.close()
    assert "read_file" in [call.name for message in exchange for call in message.calls]
    assert "4827" in exchange[-1].text
    await telegram.expect("4827")

    children = psutil.Process(pa.process.pid).children()
    (server,) = (child for child in children if child.cmdline()[-1].endswith("llama.py"))
    assert {each.laddr.ip for each in server.net_connections()} == {"127.0.0.1"}
    await pa.kill()
    await eventually(lambda: not server.is_running() or server.status() == psutil.STATUS_ZOMBIE)
