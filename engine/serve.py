"""The engine's side of the pipe to QGIS: one job per line in, events as JSON lines out."""

from __future__ import annotations

import gc
import json
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path

from ..errors import WhymapError, first_line
from .feedback import Event


class Cancelled(BaseException):
    """Ends a job but not the engine, which stays warm for the next."""


def serve() -> int:
    # Libraries print, so the events get a descriptor of their own and stdout joins stderr.
    events = os.fdopen(os.dup(sys.stdout.fileno()), "w", encoding="ascii")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    def send(event: Event) -> None:
        print(json.dumps(event), file=events, flush=True)

    for line in sys.stdin.buffer:
        try:
            send(_answer(json.loads(line), send))
        except Cancelled:
            send({"cancelled": True})
        except WhymapError as error:
            send({"error": str(error)})
        except Exception as error:
            traceback.print_exc()
            send(
                {
                    "error": f"The engine failed ({first_line(error)}).",
                    "trace": traceback.format_exc(),
                }
            )
        gc.collect()  # closes the inputs, which Windows would keep locked
    return 0


def _answer(request: Event, send: Callable[[Event], None]) -> Event:
    from .job import run_job

    if request["algorithm"] == "diagnostics":
        from .diagnostics import diagnose

        return {"result": diagnose()}

    def send_unless_cancelled(event: Event) -> None:
        # A file, because Windows has no signal for this, and reading stdin meanwhile hangs imports.
        if os.path.exists(request["cancel_file"]):
            raise Cancelled
        send(event)

    destinations = {name: Path(path) for name, path in request["outputs"].items()}
    record, files = run_job(
        request["algorithm"],
        request["options"],
        destinations,
        send_unless_cancelled,
        request["token"],
    )
    return {
        "result": {"record": record, "files": {name: str(path) for name, path in files.items()}}
    }
