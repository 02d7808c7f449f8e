"""The ways in which one call fails, told apart by what would help."""

import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any, Literal

from harness.host.language import Text

Kind = Literal[
    "busy", "silent", "odd", "key", "credit", "address", "server", "rejected", "overflow"
]

REMEDIES: dict[Kind, Text] = {
    "busy": Text(
        "Try again later, or check the network and the proxy.", "请稍后再试，或检查网络和代理。"
    ),
    "silent": Text("Try again later, or raise its timeout.", "请稍后再试，或调大它的 timeout。"),
    "odd": Text("Try again, or use another model.", "请重试，或换一个模型。"),
    "key": Text(
        "Check its api_key, and that it serves your region.",
        "请检查 api_key，以及它是否支持所在地区。",
    ),
    "credit": Text("Top up the account.", "请给账户充值。"),
    "address": Text("Check the model's name and base_url.", "请检查模型名称和 base_url。"),
    "server": Text("See llama.log, or use another model.", "请查看 llama.log，或换一个模型。"),
    "rejected": Text(
        "If it happens again, clear the conversation or check the model's settings.",
        "如果再次出现，请清空对话或检查模型设置。",
    ),
    "overflow": Text("Send less, or clear the conversation.", "请减少内容，或清空对话。"),
}

# Vendors agree on neither status nor code for these, so their words have to tell.
OVERFLOW = re.compile(
    r"context.(length|window|size|limit)|(prompt|input) is too long|model token limit"
    r"|input token count|range of input length|prompt.{0,12}(max length|超长)",
    re.IGNORECASE,
)
NO_MODEL = re.compile(r"model not (exist|found)|not a valid model|模型不存在", re.IGNORECASE)
CREDIT = re.compile(
    r"insufficient.(quota|balance|credit)|credit balance|arrearage|余额不足|欠费", re.IGNORECASE
)


class Fault(Exception):
    def __init__(self, kind: Kind, why: str, wait: float = 0) -> None:
        super().__init__(" ".join(why.split())[:240].rstrip(".。"))
        self.kind: Kind = kind
        self.why = why
        """In full, where `str` gives a short line."""
        self.wait = wait
        """The seconds that the service asked for before the next try."""

    @property
    def passing(self) -> bool:
        """Whether the same request may work next time."""
        return self.kind in ("busy", "silent", "odd")

    @property
    def general(self) -> bool:
        """Whether other requests would fail too."""
        return self.kind not in ("odd", "rejected", "overflow")


def refusal(status: int, body: Any, headers: Mapping[str, str] | None = None) -> Fault:
    """The fault that an error's body reports. Under status 200 it came inside a stream."""
    whole, why = str(body), _message(body)
    why = why if status == 200 else f"{status} {why}"
    kind: Kind = "busy"
    if status == 402 or CREDIT.search(whole):
        kind = "credit"
    elif status != 429 and OVERFLOW.search(whole):
        kind = "overflow"
    elif status in (401, 403, 407) or (status == 400 and "API key" in why):
        kind = "key"
    elif status in (404, 500) and "image" in why and "support" in why:
        kind = "rejected"  # How OpenRouter and llama.cpp say that a model reads only text.
    elif status in (404, 405) or 300 <= status < 400 or NO_MODEL.search(why):
        kind = "address"
    elif status == 413:
        kind = "overflow"
    elif 400 <= status < 500 and status not in (408, 409, 429):
        kind = "rejected"
    return Fault(kind, why, _retry_after((headers or {}).get("Retry-After", "0")))


def _message(body: Any) -> str:
    if isinstance(body, list) and body:
        return _message(body[0])
    if isinstance(body, dict):
        inner = next(filter(None, map(body.get, ("error", "message", "msg", "detail"))), None)
        return _message(inner) if inner else str(body)
    return str(body)


def _retry_after(header: str) -> float:
    if re.fullmatch(r"\d{1,9}(\.\d+)?", header):
        return float(header)
    try:
        return max(parsedate_to_datetime(header).timestamp() - time.time(), 0)
    except ValueError:
        return 0
