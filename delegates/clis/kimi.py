"""Moonshot's Kimi Code."""

from delegates.clis.adapter import Adapter, Event, Reading

LATEST = "latest"
"""It names its session only when it succeeds. A job has its own folder, so the latest will do."""


def reopen(session: str) -> list[str]:
    return ["--continue"] if session == LATEST else ["--session", session]


def arguments(session: str, network: bool) -> list[str]:
    return [
        *("-p", "--stdin", "--output-format", "stream-json"),
        *(reopen(session) if session else ()),
    ]


def read(reading: Reading, event: Event) -> None:
    match event:
        case {"type": "session.resume_hint", "session_id": str(session)}:
            reading.session, reading.finished = session, True
        case {"type": "turn.step.retrying"}:
            status, error = event.get("status_code") or "", event.get("error_message") or ""
            reading.retrying(f"{status} {error}".strip())
        case {"role": "assistant"}:
            content = event.get("content")
            reading.session = reading.session or LATEST
            reading.said(content if isinstance(content, str) else "")


ADAPTER = Adapter(
    arguments,
    read,
    reopen,
    state=".kimi-code",
    moved_by="KIMI_CODE_HOME",
    guarded=("config.toml", "mcp.json", "AGENTS.md", "plugins", "skills", "bin"),
)
