from __future__ import annotations

from typing import Any

import numpy as np

from ...models.edits import Edits
from ...models.geometry import Geometry
from ...models.incremental.activations import Program
from ...models.incremental.operators import ForeignOperator
from ...models.incremental.schedule import Scheduler
from ...models.model import Model
from ...models.runners import WORTHWHILE_SHARE, why_not_incremental
from ..job import Job
from ..study import open_model


def run(job: Job) -> None:
    model = open_model(job)
    card, backend = model.card, model.backend
    size = " x ".join(map(str, model.fixed_size)) + " px" if model.fixed_size else "any size"
    divisor = card.divisor or ("255" if card.units == "8-bit" else "255 for 8-bit images, else 1")
    facts = {
        "task": model.task,
        "input": f"{model.channels} bands, {size}, {'NHWC' if model.input_last else 'NCHW'}, "
        f"{backend.input_type}, batch {backend.input_shape[0] or 'of any size'}",
        "bands": ", ".join(card.bands or ["not stated, so taken in the raster's order"]),
        "units": card.units or "not stated, so taken as they are",
        "scaling": f"divisor {divisor}; mean {card.mean or 0}; std {card.std or 1}",
        "resolution": f"{card.resolution:g} m" if card.resolution else "not stated",
        "output": f"YOLO, {model.decoder.layout} layout"
        if model.task == "detection"
        else card.activation or "values",
        "classes": ", ".join(model.classes),
        "tiling": "overlapping tiles of its own size"
        if model.halo is None
        else f"seamless, with a halo of {model.halo} px",
        **_incremental(model),
        "description": card.description,
        "credit": card.credit,
        "license": card.license,
    }
    job.record["understood"] = facts
    for name, fact in facts.items():
        if fact is not None:
            job.log(f"{name.replace('_', ' ').capitalize()}: {fact}")


def _incremental(model: Model) -> dict[str, Any]:
    side = model.card.tile if model.card.tile and model.halo is None else 512
    size = model.fixed_size or (side, side)
    graph = model.graph(size)
    geometry = graph and Geometry(graph)
    field = geometry and geometry.receptive_field()
    facts = {
        "receptive_field": f"{field} px" if field else "the whole tile" if graph else "unknown"
    }
    if (problem := why_not_incremental(model, graph)) or graph is None:
        return {**facts, "incremental_runner": f"does not apply, because {problem}"}
    program, patch = Program(graph, "cpu"), min(32, min(size) // 4)
    scheduler = Scheduler(program.exact, None, None, "cpu")
    box = np.array([[size[0] // 2, size[1] // 2] * 2]) + [0, 0, patch, patch]
    share = scheduler.share_of_full(Edits(box, np.zeros(1, int), near=np.ones((1, 1), bool)))
    verdict = "applies" if share < WORTHWHILE_SHARE else "gains little outside fast mode"
    foreign = sorted(
        {n.op for n, run in program.operators.items() if isinstance(run, ForeignOperator)}
    )
    return {
        **facts,
        "incremental_runner": f"{verdict}; {patch} px take {share:.0%} of a {size[0]} px pass",
        "gradients": f"none, because of {', '.join(foreign)}"
        if foreign
        else "yes, so fast mode applies",
    }
