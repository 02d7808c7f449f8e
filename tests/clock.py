"""A wall clock that a test sets, for any number of schedulers."""

from datetime import datetime
from zoneinfo import ZoneInfo


class Clock:
    def __init__(self, text, zone="Asia/Shanghai"):
        self.zone, self.books = ZoneInfo(zone), []
        self.now = self.at(text)

    def at(self, text):
        return datetime.fromisoformat(text).replace(tzinfo=self.zone).timestamp()

    def drive(self, *books):
        """These take the place of the last ones, as after a restart."""
        self.books = books
        for book in books:
            book.clock = lambda: self.now
        return self

    def jump(self, to):
        """As a sleeping PC does: to a local time, or by a number of seconds."""
        self.now = self.at(to) if isinstance(to, str) else self.now + to
        for book in self.books:
            book.tick()

    def run(self, until, step=60):
        while self.now < self.at(until):
            self.jump(step)
