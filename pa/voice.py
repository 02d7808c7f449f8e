"""Turns the owner's voice messages, and audio files, into text."""

import asyncio
from pathlib import Path
from typing import Annotated

import aiohttp
import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from harness.agent.budget import Price, Usage
from harness.host.errors import Problem
from harness.host.language import Text
from pa.chat import Post, Said
from pa.files import Files
from pa.hub import Hub
from pa.markdown import escaped

AUDIO = (".ogg", ".oga", ".opus", ".mp3", ".m4a", ".wav", ".flac")
LARGEST, SECONDS, REMEMBERED = 25 << 20, 180, 50
TOKENS_A_SECOND = 10
BYTES_A_SECOND = 4_000
"""Of a voice message, for endpoints that do not say how long it was."""
UNHEARD = "[The recording was not transcribed, and the owner has been told why. Do not repeat it.]"

NOT_SET = Text(
    "I cannot hear recordings yet. Under [voice] in {file}, set base_url, name and api_key for "
    "any OpenAI-compatible transcription service, and restart me.",
    "我还听不了语音。请在 {file} 的 [voice] 中填写任一兼容 OpenAI 的语音转写服务的 "
    "base_url、name 和 api_key，然后重启。",
)
FAILED = Text(
    "The recording could not be transcribed ({why}). Send it again, or check [voice].",
    "语音转写失败（{why}）。请重发一次，或检查 [voice] 设置。",
)
SILENT = Text("I heard no words in that recording.", "这段语音里没有听到内容。")


class VoiceConfig(Struct, frozen=True):
    base_url: str = ""
    """An OpenAI-compatible endpoint that has `/audio/transcriptions`, ending in `/v1`."""
    name: str = "whisper-1"
    """The transcription model."""
    api_key: str = ""
    """Its key, if it needs one."""
    language: str = ""
    """The language that you speak, such as `zh`. The default is to detect it."""
    proxy: str = ""
    """The proxy to reach it through, or `none`. The default is the system's."""
    price: Annotated[float, Meta(ge=0)] | None = None
    """US dollars a minute. Without it, a minute counts as 600 tokens against the daily cap."""


class _Length(Struct):
    seconds: float = 0


class _Transcription(Struct):
    text: str
    usage: _Length | None = None


class Voice:
    def __init__(self, hub: Hub, files: Files) -> None:
        hub.db.migrate("heard", ["CREATE TABLE heard (key TEXT PRIMARY KEY, text TEXT NOT NULL)"])
        self.config = hub.config.section("voice", VoiceConfig)
        self._hub, self._db, self._files = hub, hub.db, files

    async def hear(self, said: Said) -> Said:
        """A message that is handed over again is neither paid for nor shown again."""
        text = self._db.value("SELECT text FROM heard WHERE key = ?", said.key)
        if text is None:
            try:
                data = await asyncio.to_thread(self._files.read, said.voice, LARGEST)
                if not (text := await self._transcribe(data, Path(said.voice).suffix)):
                    raise Problem(SILENT())
                post = Post(f"🎤 {escaped(text)}", quiet=True)
            except Problem as problem:
                text, post = "", Post(escaped(str(problem)))
            with self._db.transaction():
                self._db.run("REPLACE INTO heard VALUES (?, ?)", said.key, text)
                self._db.run("DELETE FROM heard WHERE rowid <= last_insert_rowid() - ?", REMEMBERED)
                self._hub.chat.send(said.conversation, post)
        if not text:
            return replace(said, note=f"{said.note}\n{UNHEARD}", reply_tag="")
        note = f"{said.note}\n[Transcribed from speech, so a word may be misheard.]"
        return replace(said, text=f"{said.text}\n{text}".strip(), note=note)

    async def read(self, path: Path) -> str:
        if path.stat().st_size > LARGEST:
            raise Problem(f"A recording may have {LARGEST >> 20} MB. Split it with shell.")
        data = await asyncio.to_thread(path.read_bytes)
        return await self._transcribe(data, path.suffix) or SILENT()

    def erase(self, *_: object) -> None:
        self._db.run("DELETE FROM heard")

    async def check(self) -> str:
        import io
        import wave

        with wave.open(second := io.BytesIO(), "wb") as silence:
            silence.setparams((1, 2, 8_000, 0, "NONE", ""))
            silence.writeframes(bytes(16_000))
        await self._transcribe(second.getvalue(), ".wav")
        return self.config.name

    async def _transcribe(self, data: bytes, suffix: str) -> str:
        hub, config = self._hub, self.config
        if not config.base_url:
            raise Problem(NOT_SET(file=hub.config.path))
        hub.models.budget.check()
        try:
            heard = msgspec.json.decode(await self._post(data, suffix), type=_Transcription)
        except (aiohttp.ClientError, OSError, msgspec.DecodeError) as error:
            status = getattr(error, "status", 0)
            problem = Problem(FAILED(why=f"HTTP {status}" if status else type(error).__name__))
            hub.health.failed("voice", problem)
            raise problem from None
        hub.health.worked("voice")
        seconds = (heard.usage and heard.usage.seconds) or len(data) / BYTES_A_SECOND
        price = (
            None if config.price is None else Price(config.price * 1e6 / 60 / TOKENS_A_SECOND, 0)
        )
        usage = Usage(round(seconds * TOKENS_A_SECOND) or 1)
        hub.models.budget.record("voice", config.name, usage, price)
        return hub.secrets.scrub(heard.text.strip())

    async def _post(self, data: bytes, suffix: str) -> bytes:
        config = self.config
        form = aiohttp.FormData({"model": config.name})
        if config.language:
            form.add_field("language", config.language)
        # Services go by the suffix, and know Opus only as .ogg.
        suffix = ".ogg" if suffix.lower() in (".oga", ".opus") else suffix.lower()
        form.add_field("file", data, filename=f"recording{suffix}")
        url = f"{config.base_url.rstrip('/')}/audio/transcriptions"
        async with self._hub.http.session(url, config.proxy).post(
            url,
            data=form,
            headers={"Authorization": f"Bearer {config.api_key}"} if config.api_key else {},
            timeout=aiohttp.ClientTimeout(total=SECONDS, sock_connect=20),
            raise_for_status=True,
        ) as response:
            return await response.read()


def install(hub: Hub, files: Files) -> None:
    voice = Voice(hub, files)
    hub.chat.hear = voice.hear
    files.readers |= dict.fromkeys(AUDIO, voice.read)
    hub.transcript.erasers.append(voice.erase)
    if voice.config.base_url:
        hub.health.watch("voice", check=voice.check)
