"""Reads a card from Whymap, Deepness or Ultralytics metadata, or from a STAC MLM item."""

from __future__ import annotations

import ast
import json
from pathlib import Path
from typing import Any

from ..errors import ModelError, first_line
from .card import METADATA_KEY, Card

MALFORMED = (
    ValueError,
    KeyError,
    TypeError,
    IndexError,
    AttributeError,
    SyntaxError,
    RecursionError,
)
RGB = ["red", "green", "blue"]
DEEPNESS_TASKS = {"Segmentor": "segmentation", "Regressor": "regression", "Detector": "detection"}
MLM_TASKS = {
    "semantic-segmentation": "segmentation",
    "segmentation": "segmentation",
    "classification": "classification",
    "scene-classification": "classification",
    "regression": "regression",
    "object-detection": "detection",
    "detection": "detection",
}


def card_beside(model: Path) -> Path | None:
    candidates = (model.with_name(f"{model.name}.json"), model.with_suffix(".json"))
    return next((path for path in candidates if path.is_file()), None)


def read_card_file(path: Path) -> Card:
    try:
        stored = json.loads(path.read_bytes())
        properties = stored.get("properties", stored)
        return _from_mlm(properties) if "mlm:input" in properties else Card.from_json(stored)
    except (OSError, *MALFORMED) as error:
        raise ModelError(
            f"{path.name} is not a readable model card ({first_line(error)}): "
            "correct it and save it as UTF-8 JSON."
        ) from error


def read_metadata(metadata: dict[str, str], output_index: int) -> tuple[Card, str | None]:
    """The card in an ONNX file's metadata, and whose convention it follows."""
    try:
        if METADATA_KEY in metadata:
            return Card.from_json(json.loads(metadata[METADATA_KEY])), "Whymap"
        if {"model_type", "class_names", "standardization_mean"} & metadata.keys():
            return _from_deepness(metadata, output_index), "Deepness"
        if {"names", "stride"} <= metadata.keys():
            return _from_ultralytics(metadata), "Ultralytics"
    except MALFORMED as error:
        raise ModelError(
            f"The model's metadata is malformed ({first_line(error)}): export the model again."
        ) from error
    return Card(), None


def _names(names: dict[Any, str] | list[str]) -> list[str]:
    if isinstance(names, list):
        return [str(name) for name in names]
    return [str(names[key]) for key in sorted(names, key=int)]


def _from_deepness(metadata: dict[str, str], output_index: int) -> Card:
    def value(key: str) -> Any:
        return json.loads(metadata[key]) if key in metadata else None

    kind, names = metadata.get("model_type", "").strip('"'), value("class_names")
    if kind and kind not in DEEPNESS_TASKS:
        raise ModelError(f"A Deepness {kind} model has no score to explain: choose another model.")
    if isinstance(names, list) and isinstance(names[0], dict):
        names = names[output_index]
    tile, overlap = value("tile_size") or value("tiles_size"), value("tiles_overlap")
    return Card(
        task=DEEPNESS_TASKS.get(kind),
        classes=_names(names) if names and kind != "Regressor" else None,
        divisor=255,
        mean=value("standardization_mean"),
        std=value("standardization_std"),
        tile=tile and int(tile),
        overlap=round(tile * overlap / 100) if tile and overlap else None,
        resolution=value("resolution") / 100 if value("resolution") else None,
        output_scale=value("reg_output_scaling") if kind == "Regressor" else None,
        iou=value("det_iou_thresh") if kind == "Detector" else None,
    )


def _from_ultralytics(metadata: dict[str, str]) -> Card:
    task = metadata.get("task", "detect")
    if task not in ("detect", "classify"):
        raise ModelError(f"This is an Ultralytics {task} model: export a detect or classify model.")
    return Card(
        task="detection" if task == "detect" else "classification",
        classes=_names(ast.literal_eval(metadata["names"])),
        bands=RGB if metadata.get("channels", "3") == "3" else None,
        units="8-bit",
        tile=max(ast.literal_eval(metadata["imgsz"])) if "imgsz" in metadata else None,
        license=metadata.get("license"),
    )


def _from_mlm(item: dict[str, Any]) -> Card:
    source, result = item["mlm:input"][0], (item.get("mlm:output") or [{}])[0]
    bands, rules = source.get("bands") or [], source.get("value_scaling") or []
    computed = any(isinstance(band, dict) and band.get("expression") for band in bands)
    scripted = any(rule["type"] == "processing" for rule in rules) or (
        source.get("pre_processing_function") and not rules
    )
    if computed or scripted or source.get("norm_type") not in (None, "none"):
        raise ModelError(
            "The STAC item prepares its input with an expression or a norm_type, which Whymap does "
            "not run: state the bands and scaling in a Whymap card instead."
        )
    names = [band["name"] if isinstance(band, dict) else band for band in bands]
    shifts, spreads, lows, highs = (
        [_mlm_rule(rule)[i] for rule in rules] or None for i in range(4)
    )
    classes = sorted(result.get("classification:classes") or [], key=lambda entry: entry["value"])
    tasks = result.get("tasks") or item.get("mlm:tasks") or []
    radar = {name.upper() for name in names} <= {"VV", "VH", "HH", "HV"}
    size = source.get("input", {}).get("shape", [-1] * 4)[2]
    return Card(
        name=item.get("mlm:name"),
        task=next((MLM_TASKS[task] for task in tasks if task in MLM_TASKS), None),
        bands=names or None,
        units="db" if names and radar and shifts and max(shifts) < 0 else None,
        divisor=1 if rules else None,
        mean=shifts,
        std=spreads,
        clip_min=lows,
        clip_max=highs,
        classes=[entry["name"] for entry in classes] or None,
        tile=size if size > 0 else None,
    )


def _mlm_rule(rule: dict[str, Any]) -> tuple[float, float, float, float]:
    """One band's `value_scaling` as mean, std and the two clipping limits."""
    kind, unlimited = rule["type"], 3e38
    if kind in ("clip", "clip-min", "clip-max"):
        return 0, 1, rule.get("minimum", -unlimited), rule.get("maximum", unlimited)
    if kind == "min-max":
        return rule["minimum"], rule["maximum"] - rule["minimum"], -unlimited, unlimited
    if kind == "z-score":
        return rule["mean"], rule["stddev"], -unlimited, unlimited
    shift, spread = {"offset": (rule["value"], 1), "scale": (0, rule["value"])}[kind]
    return shift, spread, -unlimited, unlimited
