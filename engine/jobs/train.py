from __future__ import annotations

import dataclasses
import json
from typing import Any

import numpy as np
import onnx

from ...errors import OptionError
from ...models.card import METADATA_KEY, Card
from ...models.torch_backend import export_onnx, torch_device
from ..job import Job, plain
from ..reports import Report
from ..training.examples import Examples, gather
from ..training.fitting import Trainer
from ..training.unet import LEVELS


def overlap_scores(confusion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """IoU and Dice per class; NaN for a class that is neither labelled nor predicted."""
    hits, both = np.diag(confusion), confusion.sum(0) + confusion.sum(1)
    with np.errstate(invalid="ignore"):
        return hits / (both - hits), 2 * hits / both


def _headline(scores: np.ndarray) -> float:
    """The mean over the classes that are not the background."""
    known = scores[1:][~np.isnan(scores[1:])]
    return float(known.mean()) if len(known) else float("nan")


def run(job: Job) -> None:
    options, device = job.options, torch_device(job.options["device"])
    examples = gather(job)
    sizes = {part: len(examples.part(part)) for part in ("train", "validation", "test")}
    job.log(
        f"Training on device {device}; pieces: "
        + ", ".join(f"{n} {part}" for part, n in sizes.items())
        + "."
    )
    crop = -(-options["crop"] // 2**LEVELS) * 2**LEVELS
    trainer = Trainer(examples, options["steps"], options["width"], crop, options["seed"], device)
    if len(weights := options["class_weights"] or [1] * trainer.classes) != trainer.classes:
        raise OptionError(f"There are {trainer.classes} classes: give a class weight for each.")
    folder = job.checkpoints(examples.files, "unet")
    job.tasks(folder)  # which removes the checkpoint once the job has succeeded
    history = trainer.fit(
        folder and folder / "training.pt",
        job.feedback.part(0.05, 0.95),
        lambda confusion: float(np.nan_to_num(_headline(overlap_scores(confusion)[0]))),
    )
    trainer.weigh(weights)
    confusions = {piece.name: trainer.confusion(piece) for piece in examples.part("test")}
    total = sum(confusions.values(), np.zeros((trainer.classes,) * 2, int))
    iou, dice = (_headline(scores) for scores in overlap_scores(total))
    seen = (
        f"A U-Net of width {options['width']}, trained for {options['steps']} steps on "
        f"{sizes['train']} labelled pieces."
    )
    scored = (
        f"On {sizes['test']} pieces that it has not seen, its IoU is {iou:.3f} and its Dice "
        f"{dice:.3f}."
    )
    job.conclude(
        f"{seen} "
        f"{scored if confusions and iou == iou else 'No held-out data shows how good it is.'}"
    )
    card = dataclasses.replace(
        examples.card,
        task="segmentation",
        activation="logits",
        divisor=1,
        mean=trainer.mean.tolist(),
        std=trainer.std.tolist(),
        nodata_fill=trainer.mean.tolist(),
        description=job.record["message"],
        metrics=plain({"iou": iou, "dice": dice}) if confusions else None,
    )
    _write_model(job, trainer, card)
    job.record |= {
        "iou": iou,
        "dice": dice,
        "confusion": total,
        "device": device,
        "model": card.to_json(),
    }
    job.record["split"] = {part: [piece.name for piece in examples.part(part)] for part in sizes}
    _write_report(job, examples, {"all": total, **confusions} if confusions else {}, history)


def _write_model(job: Job, trainer: Trainer, card: Card) -> None:
    if job.wants("model"):
        model = export_onnx(
            trainer.network.cpu().eval(), (1, trainer.examples.channels, 64, 64), free_size=True
        )
        onnx.helper.set_model_props(model, {METADATA_KEY: json.dumps(card.to_json())})
        job.staging.path("model").write_bytes(model.SerializeToString())


def _write_report(
    job: Job, examples: Examples, confusions: dict[str, np.ndarray], history: dict[str, Any]
) -> None:
    rows = [
        {
            "piece": piece,
            "class": name,
            "labelled_pixels": confusion[index].sum(),
            "iou": iou,
            "dice": dice,
        }
        for piece, confusion in confusions.items()
        for index, (name, iou, dice) in enumerate(
            zip(examples.card.classes or [], *overlap_scores(confusion), strict=True)
        )
    ]
    job.write_table("scores", rows, ["piece", "class", "labelled_pixels", "iou", "dice"])
    report = Report("Training", job.record["message"])
    if rows:
        report.section(
            "Held-out data",
            "The headline pools all held-out pixels and averages the classes after the first. "
            "Pieces of one scene or event resemble each other, so expect less on a new one.",
        )
        report.table(rows[:200])
    report.section(
        "Progress",
        "Where there is validation data, the model keeps the weights that did best on it.",
    )
    with report.figure("Loss and validation IoU by step", columns=2) as (loss, valid):
        loss.plot(history["losses"], linewidth=0.6)
        loss.set(xlabel="step", ylabel="loss")
        valid.plot(*zip(*history["validations"], strict=True), marker="o")
        valid.set(xlabel="step", ylabel="validation IoU", visible=bool(history["validations"]))
    job.write_text("report", report.html())
