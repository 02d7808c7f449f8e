"""The owner's reminders, tasks and watches."""

from harness.agent.tools import Tool
from pa.hub import Hub
from pa.schedules.tools import Schedules
from pa.shell import Shell


def install(hub: Hub, shell: Shell) -> Schedules:
    schedules = Schedules(hub, shell)
    hub.tools.add(Tool.of(schedules.remind))
    hub.tools.add_family(schedules.family())
    return schedules
