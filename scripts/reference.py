"""Write docs/reference.md, and the strings for translators, from the catalog and the plugin."""

from __future__ import annotations

import ast
from xml.sax.saxutils import escape

from package import ROOT

from whymap.catalog.algorithms import ALGORITHMS
from whymap.catalog.common import RUNNING
from whymap.catalog.declarations import Algorithm, Parameter

HEAD = """# Reference

`make reference` writes this page from the catalog.

`whymap NAME RASTER --some-name VALUE --out DIR` is the Processing algorithm `whymap:NAME` with
`INPUT` and `SOME_NAME`, and `whymap.NAME(raster, some_name=value)` in Python. In Processing, each
file is a destination named after it, such as `RELEVANCE`; a job writes those that are given, or all
of them to temporary files if none is. `INPUT_FOLDER`, `LABELS_FOLDER`, `IMAGES_FOLDER` and
`AREA_MASK` offer a folder or a mask raster in the dialog. Lists are joined by commas. Options in
italics are advanced.
"""
COLUMNS = "| Option | Values | Default | Meaning |\n|---|---|---|---|"


def _row(parameter: Parameter) -> str:
    name = "`RASTER`" if parameter.name == "input" else f"`{parameter.flag}`"
    values = ", ".join(parameter.choices) or parameter.kind
    values += f" from {parameter.low:g}" * (parameter.low >= 1e-3) if parameter.low else ""
    values += f" to {parameter.high:,.0f}" if parameter.high else ""
    default = parameter.default
    shown = ",".join(map(str, default)) if isinstance(default, tuple) else default
    cells = [f"*{name}*" if parameter.advanced else name, values + " (list)" * parameter.many]
    cells += ["" if shown is None else str(shown), f"{parameter.label}. {parameter.help}"]
    return f"| {' | '.join(cells)} |"


def _section(algorithm: Algorithm) -> str:
    own = [_row(parameter) for parameter in algorithm.parameters if parameter not in RUNNING]
    shared = [f"`{p.flag}`" for p in RUNNING if p in algorithm.parameters]
    which = "all" if len(shared) == len(RUNNING) else ", ".join(shared)
    facts = (
        f"Shared options: {which}. Files: {', '.join(f'`{o.file}`' for o in algorithm.outputs)}."
    )
    if algorithm.results:
        facts += f" Results: {', '.join(f'`{name}`' for name, _ in algorithm.results)}."
    return "\n".join([f"## {algorithm.name}\n", algorithm.help, "", COLUMNS, *own, "", facts, ""])


def reference() -> str:
    shared = "\n".join(["## Shared options\n", COLUMNS, *map(_row, RUNNING), ""])
    return "\n".join([HEAD, *map(_section, ALGORITHMS.values()), shared])


def strings() -> list[str]:
    found = set()
    for algorithm in ALGORITHMS.values():
        found |= {
            algorithm.label,
            algorithm.group,
            algorithm.help,
            *dict(algorithm.results).values(),
        }
        found |= {text for p in algorithm.parameters for text in (p.label, p.help)}
        found |= {output.label for output in algorithm.outputs}
    for path in [*ROOT.glob("plugin/*.py"), *ROOT.glob("processing/*.py")]:
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Call) and getattr(node.func, "id", "") in (
                "tr",
                "Parameter",
                "Algorithm",
            ):
                texts = node.args if node.func.id == "tr" else node.args[1:4]
                found |= {text.value for text in texts if isinstance(text, ast.Constant)}
    return sorted(found)


if __name__ == "__main__":
    (ROOT / "docs" / "reference.md").write_text(reference(), "utf-8")
    messages = "".join(
        f"<message><source>{escape(s)}</source><translation/></message>\n" for s in strings()
    )
    (ROOT / "build").mkdir(exist_ok=True)
    translations = f'<TS version="2.1"><context><name>Whymap</name>\n{messages}</context></TS>\n'
    (ROOT / "build" / "whymap.ts").write_text(translations, "utf-8")
