"""pi."""

from delegates.clis.adapter import Adapter, Event, Reading, amount


def arguments(session: str, network: bool) -> list[str]:
    return ["-p", "--mode", "json", *(("--session-id", session) if session else ())]


def read(reading: Reading, event: Event) -> None:
    match event:
        case {"type": "session", "id": str(session)}:
            reading.session = session
        case {"type": "message_end", "message": {"role": "assistant"}}:
            message = event["message"]
            reading.usage.tokens += int(amount(message, "usage", "totalTokens"))
            reading.usage.dollars += amount(message, "usage", "cost", "total")
            reading.finished = message.get("stopReason") not in ("error", "aborted")
            if reading.finished:
                reading.said("".join(part.get("text", "") for part in message["content"]))
            else:
                reading.retrying(str(message.get("errorMessage") or ""))


ADAPTER = Adapter(
    arguments,
    read,
    lambda session: ["--session", session],
    state=".pi/agent",
    moved_by="PI_CODING_AGENT_DIR",
    guarded=("settings.json", "models.json", "AGENTS.md", "extensions", "skills", "npm", "git"),
)
