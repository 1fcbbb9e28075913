"""Log lines and progress, as events for whoever started the job."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

Event = dict[str, Any]
SECONDS_BETWEEN_EVENTS = 0.2
LONG_RUN_SECONDS = 30


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


@dataclass(frozen=True)
class Feedback:
    """Reports on the part of a job from `start` to `end`, both shares of the whole."""

    send: Callable[[Event], None] = lambda event: None
    start: float = 0.0
    end: float = 1.0
    lines: list[str] = field(default_factory=list)

    def log(self, message: str) -> None:
        if message not in self.lines:
            self.lines.append(message)
            self.send({"log": message})

    def part(self, start: float, end: float) -> Feedback:
        span = self.end - self.start
        return replace(self, start=self.start + start * span, end=self.start + end * span)

    def without_progress(self) -> Feedback:
        return replace(self, send=lambda event: self.send(event) if "log" in event else None)

    def nth(self, index: int, count: int) -> Feedback:
        return self.part(index / count, (index + 1) / count)

    def counter(self, label: str, total: float) -> Callable[[float], None]:
        """A function to call with each amount of work done."""
        done, announced, reported = 0.0, False, 0.0
        first: tuple[float, float] | None = None  # the rate counts from here, after any warm-up
        self.send({"progress": self.start, "text": label})

        def advance(amount: float) -> None:
            nonlocal done, reported, announced, first
            done, now = done + amount, time.monotonic()
            first = first if first and done > first[1] else (now, done)
            if now - max(reported, first[0]) < SECONDS_BETWEEN_EVENTS:
                return
            reported, left = now, (now - first[0]) * max(total - done, 0) / (done - first[1])
            if not announced and now - first[0] > 2 and left > LONG_RUN_SECONDS:
                announced = True
                self.log(f"{label} will take about {duration(left)}.")
            progress = self.part(0, min(done / total, 1)).end
            text = f"{label}: about {duration(left)} left"
            self.send({"progress": progress, "text": text, "seconds_left": left})

        return advance
