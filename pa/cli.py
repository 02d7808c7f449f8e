"""The `pa` command."""

import click

from harness.cli.group import Commands

COMMANDS = {
    "run": ("pa.commands.run:run", "Run the hub in the foreground."),
    "chat": ("pa.commands.chat:chat", "Talk to the agent in this terminal."),
    "ask": ("pa.commands.chat:ask", "Print one answer."),
    "setup": ("pa.commands.setup:setup", "Set up or change a part, step by step."),
    "doctor": ("pa.commands.doctor:doctor", "Try each part, and say how to mend it."),
    "service": ("pa.commands.service:service", "Start at boot and after a crash."),
    "memory": ("pa.commands.memory:memory", "Search, list, forget, import and export."),
    "notion": ("pa.commands.notion:notion", "Keep the memory in Notion too."),
    "project": ("pa.commands.project:project", "Repositories that coding jobs may work on."),
    "jobs": ("pa.commands.jobs:jobs", "Show and manage coding jobs."),
    "bridge": ("pa.commands.bridge:bridge", "Join this agent to its QQ group bot."),
    "schedules": ("pa.commands.schedules:schedules", "List, pause, run and delete schedules."),
    "skill": ("pa.commands.skill:skill", "Add, list and remove skills."),
    "mcp": ("pa.commands.mcp:mcp", "Serve the memory to other agents over MCP."),
    "secret": ("pa.commands.secret:secret", "Keep passwords and keys in the vault."),
    "grants": ("pa.commands.trust:grants", "List, add and revoke standing approvals."),
    "audit": ("pa.commands.trust:audit", "Show the record of tool calls."),
    "backup": ("pa.commands.backup:backup", "Write a backup, even while running."),
    "restore": ("pa.commands.backup:restore", "Restore a backup."),
    "completion": ("harness.cli.group:completion", "Print the script for shell completion."),
}


@click.group(cls=Commands, table=COMMANDS, invoke_without_command=True)
@click.version_option(package_name="pa-hub")
@click.pass_context
def main(context: click.Context) -> None:
    """Your own agent. With no command, it sets itself up or runs."""
    if context.invoked_subcommand is None:
        from pa.commands.run import begin

        begin(context)
