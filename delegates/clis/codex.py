"""OpenAI's Codex."""

from delegates.clis.adapter import Adapter, Event, Reading, amount


def arguments(session: str, network: bool) -> list[str]:
    # The permissions are not remembered, and must come before `resume`.
    return [
        *("exec", "--json", "-s", "workspace-write", "-c", "approval_policy=never"),
        *("-c", f"sandbox_workspace_write.network_access={str(network).lower()}"),
        *(() if network else ("-c", "web_search=disabled")),
        *(("resume", session) if session else ()),
        "-",
    ]


def read(reading: Reading, event: Event) -> None:
    match event:
        case {"type": "thread.started", "thread_id": str(session)}:
            reading.session = session
        case {"type": "item.completed", "item": {"type": "agent_message", "text": str(text)}}:
            reading.said(text)
        case {"type": "item.completed", "item": {"type": "command_execution"}}:
            reading.said("")
        case {"type": "turn.completed"}:
            reading.finished = True
            counts = (amount(event, "usage", f"{side}_tokens") for side in ("input", "output"))
            reading.usage.tokens = int(sum(counts))
        case {"type": "error", "message": str(error)}:
            reading.retrying(error)
        case {"type": "turn.failed", "error": {"message": str(error)}}:
            reading.error = error


ADAPTER = Adapter(
    arguments,
    read,
    lambda session: ["resume", session],
    state=".codex",
    moved_by="CODEX_HOME",
    guarded=("config.toml", "hooks.json", "AGENTS.md", "rules", "packages"),
    confines=True,
)
