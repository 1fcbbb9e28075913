"""The `whymap` command, built from the catalog."""

from __future__ import annotations

import argparse
import atexit
import gc
import re
import signal
import sys
from pathlib import Path
from typing import Any

from . import __version__
from .catalog.algorithms import ALGORITHMS
from .catalog.declarations import Algorithm, Parameter
from .errors import OptionError, WhymapError

NEGATIVE_NUMBERS = re.compile(r"-\.?\d[-+\d.,eE ]*")


def _add_option(group: Any, parameter: Parameter) -> None:
    text = f"{parameter.label}. {parameter.help}".replace("%", "%%")
    if parameter.kind == "bool":
        group.add_argument(parameter.flag, action="store_true", help=text)
        return
    default = parameter.parse(None) if parameter.default is not None else None
    shown = ",".join(map(str, default)) if isinstance(default, list) else default
    group.add_argument(
        parameter.flag,
        metavar="|".join(parameter.choices)
        or ("FILE" if parameter.is_path else parameter.kind.upper()),
        help=text + ("" if default is None else f" Default: {shown}."),
        **(
            {"action": "extend", "nargs": 1 if parameter.is_path else "+"} if parameter.many else {}
        ),
    )


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("whymap", description="Map why a model sees what it sees.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for algorithm in ALGORITHMS.values():
        command = commands.add_parser(
            algorithm.name, help=algorithm.label, description=algorithm.help, allow_abbrev=False
        )
        files = ", ".join(output.file for output in algorithm.outputs)
        command.add_argument(
            "--out",
            metavar="DIR",
            type=Path,
            required=algorithm.name != "inspect",
            help=f"The folder for {files}.",
        )
        advanced = command.add_argument_group("advanced options")
        for parameter in algorithm.parameters:
            if parameter.name == "input":
                command.add_argument("input", nargs="+", metavar="RASTER", help=parameter.help)
            else:
                _add_option(advanced if parameter.advanced else command, parameter)
        if algorithm.name == "inspect":
            command.add_argument(
                "model_file", nargs="?", metavar="MODEL", help="The same as --model."
            )
    commands.add_parser("serve", help="Run jobs given as JSON lines; this is what QGIS starts")
    return parser


def _show(event: dict[str, Any]) -> None:
    clear = "\r\033[K" if sys.stderr.isatty() else ""
    if "log" in event:
        print(clear, end="", file=sys.stderr, flush=True)
        print(event["log"], flush=True)
    elif clear:
        print(
            f"{clear}{event['progress']:4.0%} {event['text']}", end="", file=sys.stderr, flush=True
        )


def _runs(
    algorithm: Algorithm, options: dict[str, Any], out: Path | None
) -> list[tuple[dict[str, Any], Path | None]]:
    """Several rasters are several jobs, unless the algorithm studies them together."""
    from .engine.io.rasters import rasters_in

    parameter = algorithm.parameter("input")
    if parameter is None or parameter.many or out is None:
        return [(options, out)]
    rasters = rasters_in(options["input"])
    if len(rasters) == 1 and rasters == options["input"]:
        return [({**options, "input": rasters[0]}, out)]
    if len({Path(raster).stem for raster in rasters}) < len(rasters):
        raise OptionError("Two rasters have the same name, so their outputs would too: rename one.")
    if options.get("stack"):
        raise OptionError("--stack belongs to one raster: run each raster with its own.")
    return [({**options, "input": raster}, out / Path(raster).stem) for raster in rasters]


def _run(command: str, out: Path | None, **options: Any) -> int:
    from .engine.job import destinations_in, run_job

    algorithm, failures = ALGORITHMS[command], 0
    if model := options.pop("model_file", None):
        options["model"] = model
    runs = _runs(algorithm, options, out)
    for given, folder in runs:
        try:
            run_job(command, given, destinations_in(algorithm, folder), _show)
            if folder:
                _show({"log": f"The results are in {folder}"})
        except WhymapError as error:
            if len(runs) == 1 or isinstance(error, OptionError):
                raise
            failures += 1
            print(f"whymap: {given['input']}: {error}", file=sys.stderr)
    return 1 if failures else 0


def main(arguments: list[str] | None = None) -> int:
    # argparse would take "-20,-25" for an option; with a space in front it is a value.
    words = [f" {w}" if NEGATIVE_NUMBERS.fullmatch(w) else w for w in arguments or sys.argv[1:]]
    options = vars(build_parser().parse_args(words))
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that partial files are removed
    atexit.register(gc.freeze)  # a last collection of PyTorch's objects takes half a second
    try:
        if options["command"] == "serve":
            from .engine.serve import serve

            return serve()
        return _run(**options)
    except WhymapError as error:
        print(f"whymap: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("whymap: Cancelled.", file=sys.stderr)
        return 130
