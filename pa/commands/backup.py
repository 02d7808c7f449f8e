"""`pa backup` and `pa restore`."""

from harness.host.backup_commands import backup_command, restore_command
from pa.commands.program import PA

backup, restore = backup_command(PA), restore_command(PA)
