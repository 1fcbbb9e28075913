"""The algorithms that make or examine a model."""

from __future__ import annotations

from dataclasses import replace

from . import common as c
from .common import Advanced
from .declarations import Algorithm, Output, Parameter

TRAIN = Algorithm(
    "train",
    "Train a U-Net",
    "Models",
    "Fits a U-Net to labelled rasters, and writes a model with its card and a report of IoU and "
    "Dice on data that it has not seen. A run that is stopped goes on from its last checkpoint.",
    (
        replace(
            c.INPUTS, label="Images", help="Rasters, a folder of them, or a Sen1Floods11 folder."
        ),
        replace(
            c.MANY_LABELS,
            help="Rasters of class numbers from 0 (-1, 255 or nodata is unlabelled), or a folder "
            "of them, matched to the images by name. A Sen1Floods11 folder needs none.",
        ),
        Parameter(
            "split",
            "choice",
            "Split",
            "lists follows Sen1Floods11's lists; random is 60/20/20; auto takes the lists if they "
            "name training chips that are present; none trains on all and scores nothing.",
            "auto",
            ("auto", "lists", "random", "none"),
        ),
        Parameter(
            "steps",
            "int",
            "Training steps",
            "Each takes eight crops. Of eight checks on at most 48 validation images or pieces, "
            "the best is kept.",
            1000,
            low=1,
            high=10**7,
        ),
        Parameter("classes", "text", "Class names", "In the order of their numbers.", many=True),
        replace(c.STACK, advanced=True),
        Advanced(
            "hold_out",
            "text",
            "Hold out",
            "Test on the images whose names contain any of these, and train on the rest.",
            many=True,
        ),
        Advanced(
            "width",
            "int",
            "Width",
            "Channels of the first level; the paper has 64.",
            16,
            low=2,
            high=128,
        ),
        Advanced(
            "crop", "int", "Crop size", "In pixels. Smaller is faster.", 128, low=32, high=1024
        ),
        Advanced(
            "class_weights",
            "float",
            "Class weights",
            "What missing each class costs. With 1,4 the second is predicted from a chance of 20 "
            "%.",
            low=1e-6,
            many=True,
        ),
        c.SEED,
        c.DEVICE,
        *c.READING,
        *(field for field in c.CARD_FIELDS if field.name in ("bands", "model_units", "resolution")),
    ),
    (Output("model.onnx", "Trained model"), c.REPORT, Output("scores.csv", "Scores"), c.RUN),
    (("iou", "IoU on held-out data"), ("dice", "Dice on held-out data")),
)

INSPECT = Algorithm(
    "inspect",
    "Inspect a model",
    "Models",
    "Shows what Whymap understands of a model: its input, scaling, classes and receptive field, "
    "and whether the incremental runner applies.",
    (c.MODEL, c.DEVICE, *c.CARD),
    (c.RUN,),
)
