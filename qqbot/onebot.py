"""The connection to NapCat, whichever side dials: events in, calls out."""

import asyncio
import json
import logging
import uuid
from collections.abc import Callable
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from websockets.asyncio.client import connect
from websockets.asyncio.connection import Connection
from websockets.exceptions import ConnectionClosed, WebSocketException

from bridge.sockets import Listener, check_url
from harness.host.errors import Problem, describe
from harness.host.language import Text
from harness.host.runtime import Runtime
from harness.host.tasks import backoff

log = logging.getLogger(__name__)

Event = dict[str, Any]
State = Literal["online", "logged_out", "silent", "away"]
# The token gives the whole account, so these are all that the bot ever asks for.
Action = Literal[
    "get_status",
    "get_msg",
    "get_forward_msg",
    "get_group_msg_history",
    "get_friend_msg_history",
    "send_group_msg",
    "send_private_msg",
    "upload_group_file",
]

OPTIONS: dict[str, Any] = {"max_size": 50 << 20, "compression": None, "close_timeout": 1}
BAD_TOKEN = 1403
MISSED_BEATS = 3

ONE_WAY = Text(
    "needs either url (the bot dials NapCat) or listen (NapCat dials the bot), and not both.",
    "需要设置 url（机器人连接 NapCat）或 listen（NapCat 连接机器人），二者选一。",
)
REFUSED = Text(
    "NapCat refuses the token. Make onebot.token the same as in NapCat's network settings.",
    "NapCat 拒绝了令牌。请让 onebot.token 与 NapCat 网络配置中的一致。",
)
AWAY = Text(
    "NapCat is not connected. Check that it runs, and that its websocket is enabled.",
    "NapCat 未连接。请检查它是否在运行、WebSocket 是否已启用。",
)
STATES: dict[State, Text] = {
    "away": AWAY,
    "silent": Text("NapCat's heartbeat stopped. Restart it.", "NapCat 心跳已停止，请重启它。"),
    "logged_out": Text("QQ is logged out. Log in through NapCat.", "QQ 已掉线，请在 NapCat 登录。"),
}


class OneBotConfig(Struct, frozen=True):
    url: str = ""
    """NapCat's websocket server, such as `ws://127.0.0.1:3001`."""
    listen: str = ""
    """Or where NapCat's websocket client finds the bot: a port, or `host:port`."""
    token: str = ""
    """The token in NapCat's network settings. With `listen` it is required."""
    timeout: Annotated[float, Meta(gt=0)] = 60
    """Seconds to wait for an answer. Keep it longer than NapCat's own limit for a send."""
    send_gap: Annotated[float, Meta(ge=0)] = 1.5
    """Seconds between two messages of the account. One group gets every second slot at most."""
    pause: Annotated[float, Meta(ge=0)] = 600
    """Seconds for which nothing is sent to a group after three sends in a row failed."""
    alert_after: Annotated[float, Meta(ge=0)] = 60
    """Seconds for which NapCat may be away before the owner is told."""
    image_hosts: tuple[str, ...] = ("multimedia.nt.qq.com.cn", "qpic.cn")
    """Images are fetched from these hosts and their subdomains, and from nowhere else."""


class Refused(Problem):
    """NapCat answered a call with a failure."""


class OneBot:
    def __init__(self, runtime: Runtime) -> None:
        config = runtime.config
        self.settings = settings = config.section("onebot", OneBotConfig)
        self.listeners: list[Callable[[Event], None]] = []
        self.watchers: list[Callable[[State], None]] = []
        """Told of each change of `state`."""
        self.state: State = "away"
        self.online = asyncio.Event()
        self.self_id = ""
        self._runtime = runtime
        self._socket: Connection | None = None
        self._heard = False
        self._calls: dict[str, asyncio.Future[Event]] = {}
        if bool(settings.url) == bool(settings.listen):
            raise config.problem("onebot", ONE_WAY())
        if settings.url:
            check_url(config, "onebot.url", settings.url)
            runtime.service("onebot", self._dial)
        else:
            listener = Listener(config, "onebot", settings.listen, settings.token)
            runtime.service("onebot", lambda: listener.serve(self._attend, **OPTIONS))
        runtime.health.failed("onebot", Problem(AWAY()))

    async def call(self, action: Action, **params: object) -> Any:
        """Raises `Refused`, or another `Problem` if it is unknown what became of the call."""
        if not self._socket:
            raise Problem(AWAY())
        echo = uuid.uuid4().hex
        waiting = self._calls[echo] = asyncio.Future()
        try:
            async with asyncio.timeout(self.settings.timeout):
                request = {"action": action, "params": params, "echo": echo}
                await self._socket.send(json.dumps(request))
                reply = await waiting
        except (TimeoutError, ConnectionClosed):
            reply = {}
        finally:
            del self._calls[echo]
        if not reply:
            raise Problem(f"NapCat did not answer {action}.")
        if reply.get("retcode"):
            raise Refused(f"{action} failed: {str(reply.get('message') or reply['retcode'])[:200]}")
        return reply.get("data") or {}

    async def _dial(self) -> None:
        url, token, failures = self.settings.url, self.settings.token, 0
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        while True:
            try:
                async with connect(url, additional_headers=headers, proxy=None, **OPTIONS) as peer:
                    self._heard = False
                    await self._attend(peer)
                failures = 0 if self._heard else failures + 1
            except (OSError, EOFError, WebSocketException, Problem) as error:
                problem = error if isinstance(error, Problem) else Problem(f"{AWAY()} ({error})")
                if not failures:
                    log.warning("%s", problem)
                self._runtime.health.failed("onebot", problem)
                failures += 1
            await asyncio.sleep(backoff(failures, longest=15))

    async def _attend(self, socket: Connection) -> None:
        """Read until the connection ends, or a newer one takes its place."""
        if self._socket:
            self._socket.transport.abort()
            self._lose()
        self._socket = socket
        greeting = self._runtime.tasks.spawn(self._greet())
        patience = None  # Heartbeats can be switched off, so none is expected before the first.
        try:
            while True:
                async with asyncio.timeout(patience):
                    frame = await socket.recv()
                patience = self._take(frame) or patience
        except TimeoutError:
            self._become("silent")
        except ConnectionClosed:
            pass
        finally:
            greeting.cancel()
            if self._socket is socket:
                self._lose()

    def _lose(self) -> None:
        self._socket = None
        for waiting in self._calls.values():
            if not waiting.done():
                waiting.set_result({})
        self._become("away")

    async def _greet(self) -> None:
        try:
            online = (await self.call("get_status")).get("online")
        except Problem as problem:
            if not isinstance(problem, Refused):
                return log.warning("%s", problem)
            online = None
        return self._become("logged_out" if online is False else "online")

    def _take(self, frame: str | bytes) -> float | None:
        """Deal with a frame. For a heartbeat, return how long the next may take."""
        try:
            event = dict(json.loads(frame))
        except (ValueError, TypeError):
            log.warning("NapCat sent something that is no JSON object")
            return None
        if "post_type" not in event:
            if event.get("retcode") == BAD_TOKEN:  # The handshake succeeds whatever the token.
                raise Problem(REFUSED())
            if (waiting := self._calls.get(str(event.get("echo")))) and not waiting.done():
                waiting.set_result(event)
            return None
        self.self_id, self._heard = str(event.get("self_id") or self.self_id), True
        try:
            if event.get("meta_event_type") == "heartbeat":
                self._become("logged_out" if event["status"].get("online") is False else "online")
                return float(event.get("interval", 0)) / 1000 * MISSED_BEATS
            if event.get("notice_type") == "bot_offline":
                self._become("logged_out")
            elif event["post_type"] == "message":
                self._become("online")
            for listener in self.listeners:
                listener(event)
        except Exception as error:
            log.exception("an event could not be taken: %s", describe(error))
        return None

    def _become(self, state: State) -> None:
        if state == "online":
            self._runtime.health.worked("onebot")
            self.online.set()
        else:
            self._runtime.health.failed("onebot", Problem(STATES[state]()))
            self.online.clear()
        if state != self.state:
            log.info("NapCat is %s", state.replace("_", " "))
            self.state = state
            for watcher in self.watchers:
                watcher(state)
