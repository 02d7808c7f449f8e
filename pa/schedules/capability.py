"""The owner's reminders, tasks and watches."""

from harness.agent.tools import Tool
from pa.coding.jobs import Coding
from pa.hub import Hub
from pa.schedules.briefing import Briefing
from pa.schedules.tools import Schedules
from pa.shell import Shell


def install(hub: Hub, shell: Shell, coding: Coding) -> Schedules:
    schedules = Schedules(hub, shell)
    briefing = Briefing(hub, schedules.runs.book, coding)
    schedules.runs.briefing += [briefing.agenda, briefing.jobs]
    hub.tools.add(Tool.of(schedules.remind))
    hub.tools.add_family(schedules.family())
    return schedules
