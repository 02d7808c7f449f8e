"""CPU time of one model call, request to counted reply: `python -m tests.bench.models`.

The stand-in runs in another thread, whose time is left out.
"""

import asyncio
import statistics
import tempfile
import time
from pathlib import Path

from PIL import Image

from harness.agent.messages import Call, Message
from harness.agent.model import Request
from harness.agent.models import Models
from harness.agent.tools import Tool
from harness.host.runtime import Runtime
from tests.standins.model import ModelStandin

TARGET_MS = 3
"""For 400 messages without images."""
CASES = ((4, 0), (400, 0), (4000, 0), (400, 10))


async def look(path: str, offset: int = 0) -> str:
    """Read a file, from a line on."""


def history(count, photos):
    text = "The timetable for 周三 has three classes. " * 10
    messages = []
    for step in range(count // 4):
        messages += [
            Message("user", text, note="[Sat 15:00]", images=tuple(photos[step : step + 1])),
            Message("assistant", calls=(Call(f"call_{step}", "look", '{"path": "课表.txt"}'),)),
            Message("tool", text, call_id=f"call_{step}"),
            Message("assistant", text),
        ]
    return messages


async def measure(home, url, protocol, messages):
    settings = {"BASE_URL": url, "NAME": "standin", "PROTOCOL": protocol}
    runtime = Runtime(home, "pa", {f"PA_MODEL__{key}": value for key, value in settings.items()})
    models, times = Models(runtime), []
    request = Request("Be brief. " * 300, messages, "bench", [Tool.of(look)] * 10)
    for _ in range(15):
        began = time.thread_time()
        await models.reply(request)
        times.append(time.thread_time() - began)
    await runtime.close()
    return statistics.median(times) * 1000


async def main():
    async with ModelStandin() as model:
        for count, images in CASES:
            for protocol in ("chat", "messages", "responses"):
                with tempfile.TemporaryDirectory() as home:
                    photos = [f"{home}/{number}.jpg" for number in range(images)]
                    for photo in photos:
                        Image.effect_noise((1280, 960), 8).save(photo)
                    work = measure(Path(home), model.url, protocol, history(count, photos))
                    spent = await asyncio.to_thread(asyncio.run, work)
                model.requests.clear()
                target = f" (target {TARGET_MS})" if (count, images) == (400, 0) else ""
                print(f"{protocol:9} {count:4} messages, {images:2} images: {spent:.1f} ms{target}")


if __name__ == "__main__":
    asyncio.run(main())
