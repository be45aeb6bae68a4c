"""A clock for polling that moves only when somebody sleeps."""

import time

from osm_pipeline.ingest import polling
from osm_pipeline.sources.replication import retry_after


class Clock:
    def __init__(self, monkeypatch, now=None):
        self.now = now or time.time()
        self.on_sleep = lambda: None
        for module in (polling, retry_after):
            monkeypatch.setattr(module, "time", self)

    def time(self):
        return self.now

    def sleep(self, seconds):
        self.now += max(seconds, 0.001)  # Less could be lost in rounding.
        self.on_sleep()
