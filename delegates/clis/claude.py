"""Anthropic's Claude Code."""

from delegates.clis.adapter import Adapter, Event, Reading, amount


def arguments(session: str, network: bool) -> list[str]:
    return [
        *("-p", "--output-format", "stream-json", "--verbose"),
        # `bypassPermissions` is refused to root. Reading is for attachments outside the tree.
        *("--permission-mode", "acceptEdits", "--allowedTools", "Bash,Read"),
        *("--permission-prompts", "none"),
        # Otherwise it runs the hooks in the repository's settings unasked.
        *("--setting-sources", "user"),
        *(("--resume", session) if session else ()),
    ]


def read(reading: Reading, event: Event) -> None:
    match event:
        case {"type": "system", "subtype": "init", "session_id": str(session)}:
            reading.session = session
        case {"type": "system", "subtype": "api_retry"}:
            reading.retrying(f"{event.get('error_status') or ''} {event.get('error')}".strip())
        case {"type": "assistant"}:
            reading.said("")
        case {"type": "result", "is_error": bool(failed)}:  # Its subtype says success regardless.
            text = str(event.get("result") or "")
            reading.finished = not failed
            reading.text, reading.error = ("", text) if failed else (text or reading.text, "")
            reading.usage.dollars = amount(event, "total_cost_usd") or reading.usage.dollars
            names = (name for name in event["usage"] if name.endswith("put_tokens"))
            reading.usage.tokens += int(sum(amount(event, "usage", name) for name in names))


ADAPTER = Adapter(
    arguments,
    read,
    lambda session: ["--resume", session],
    state=".claude",
    moved_by="CLAUDE_CONFIG_DIR",
    guarded=(
        *("../.claude.json", ".claude.json", "settings.json", "CLAUDE.md"),
        *("hooks", "plugins", "skills", "commands", "agents", "local"),
    ),
)
