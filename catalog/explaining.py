"""The algorithms that predict, and those that explain a prediction."""

from __future__ import annotations

from dataclasses import replace

from . import common as c
from .common import Advanced
from .declarations import Algorithm, Output, Parameter

PREDICT = Algorithm(
    "predict",
    "Predict",
    "Predict",
    "Runs a segmentation, classification or regression model over a raster of any size. "
    "The bundled flood model maps water in calibrated Sentinel-1 VV and VH.",
    (*c.SUBJECT, c.EXTENT, c.SCHEDULER, *c.RUNNING),
    (c.CLASSES, c.PROBABILITY, c.RUN),
)

DETECT = Algorithm(
    "detect",
    "Detect objects",
    "Predict",
    "Finds objects in an orthomosaic of any size with a YOLO detector, and counts each once. "
    "The bundled seals model finds harbour seals on ice, about 80 pixels long.",
    (
        c.INPUT,
        c.DETECTOR,
        replace(c.STACK, advanced=True),
        c.CONFIDENCE,
        c.EXTENT,
        c.SCHEDULER,
        *c.RUNNING,
    ),
    (c.DETECTIONS, c.RUN),
    (c.COUNT,),
)

INPAINTING = (
    Advanced(
        "inpainter",
        "choice",
        "Inpainter",
        "patch copies texture from the surroundings and needs no download. The others are "
        "generative models that run on this computer.",
        "patch",
        ("patch", "stable-diffusion", "sdxl", "flux", "lama"),
    ),
    Advanced(
        "inpainter_weights",
        "text",
        "Inpainter: weights",
        "A hub name or a folder; for lama, an ONNX file. By default the published weights.",
    ),
    Advanced("prompt", "text", "Inpainter: prompt", "What a generative inpainter should paint."),
    Advanced("inference_steps", "int", "Inpainter: steps", "Of diffusion.", 100, low=1, high=1000),
    Advanced(
        "guidance", "float", "Inpainter: guidance", "How closely to follow the prompt.", 20.0, low=0
    ),
)
OCCLUSION = Algorithm(
    "occlusion",
    "Occlusion relevance",
    "Explain",
    "Hides one region at a time and maps how much the prediction falls. Orange is evidence for the "
    "class or detection, purple is evidence against it. For a segmentation, band 2 is the effect "
    "in square metres.",
    (
        *c.SUBJECT,
        Parameter(
            "shape",
            "choice",
            "Regions",
            "Superpixels follow edges in the image.",
            "square",
            c.SHAPES,
        ),
        Parameter(
            "size",
            "int",
            "Region size",
            "In pixels. By default 32, or for a detector about a third of its objects' length.",
            low=1,
            high=2048,
        ),
        Parameter(
            "fill", "choice", "Fill", "What replaces a hidden region.", "class-mean", c.FILLS
        ),
        *c.SCOPE,
        Advanced(
            "stride",
            "int",
            "Stride",
            "Between squares. By default half the size.",
            low=1,
            high=8192,
        ),
        Advanced(
            "interpolation",
            "choice",
            "Interpolation",
            "Between the centres of squares.",
            "linear",
            ("linear", "nearest"),
        ),
        *c.FILLING,
        *INPAINTING,
        *c.EXPLAINING,
    ),
    (
        c.RELEVANCE,
        *c.PREDICTION,
        c.DETECTIONS,
        Output("regions.gpkg", "Regions", loaded=False, height=4),
        c.RUN,
    ),
    (c.COUNT,),
)

CLAIM = Algorithm(
    "claim",
    "CLAIM macro-features",
    "Explain",
    "Nudges each cell of pixels up and down, and groups the cells by how the model responds. "
    "The groups come from the model and not from the image, so they can expose a cue that is "
    "invisible or scattered.",
    (
        *c.SUBJECT,
        Parameter(
            "cell", "int", "Cell size", "The side of a feature, in pixels.", 8, low=1, high=2048
        ),
        Parameter(
            "clusters", "int", "Macro-features", "How many groups to form.", 4, low=1, high=100
        ),
        Parameter(
            "per_band",
            "bool",
            "Band by band",
            "Nudge each band alone, to see which one decides.",
            False,
        ),
        *c.SCOPE,
        Advanced(
            "step",
            "float",
            "Step",
            "One value, or one per band, in the model's units (dB for flood). "
            "By default half of each band's standard deviation.",
            low=1e-12,
            many=True,
        ),
        Advanced("steps", "int", "Steps", "How many steps to take each way.", 1, low=1, high=50),
        *c.EXPLAINING,
    ),
    (
        c.RELEVANCE,
        Output("macro_features.tif", "Macro-features", height=4),
        *c.PREDICTION,
        c.DETECTIONS,
        c.REPORT,
        Output("responses.csv", "Responses"),
        c.RUN,
    ),
)

COUNTERFACTUAL = Algorithm(
    "counterfactual",
    "Counterfactual edit",
    "Explain",
    "Asks what the detector would say if an animal were gone, were another object, or lay on "
    "another background. A sham edit where there is no animal shows how much of the effect is "
    "the edit's own.",
    (
        c.INPUT,
        c.DETECTOR,
        replace(c.STACK, advanced=True),
        Parameter(
            "edit",
            "choice",
            "Edit",
            "What to change.",
            "remove",
            ("remove", "replace", "background"),
        ),
        Parameter(
            "mask",
            "choice",
            "Mask",
            "sam outlines each animal; it needs the generative extra and a download.",
            "box",
            ("box", "sam"),
        ),
        Parameter(
            "images",
            "file",
            "Cut-outs or backgrounds",
            "Image files or folders: cut-outs (PNG with transparency) for replace, or backgrounds. "
            "By default backgrounds are animal-free parts of the mosaic.",
            many=True,
            folders=True,
        ),
        c.CONFIDENCE,
        replace(c.CLASS, help="Edit only this class.", advanced=True),
        replace(c.AREA, help="Edit only the detections that touch these shapes or this mask."),
        c.EXTENT,
        Advanced(
            "sam_model",
            "text",
            "SAM weights",
            "A hub name or a folder. facebook/sam2.1-hiera-tiny is lighter.",
            "facebook/sam-vit-base",
        ),
        *INPAINTING,
        Advanced(
            "environments",
            "text",
            "Environments",
            "For a generated background: some of the 15 built-in names. By default all.",
            many=True,
        ),
        c.SEED,
        *c.RUNNING,
    ),
    (
        Output("counterfactuals.gpkg", "Counterfactuals", height=7),
        Output("edited.tif", "Edited raster"),
        c.REPORT,
        Output("effects.csv", "Effects"),
        c.RUN,
    ),
    (c.COUNT, ("flip_rate", "Flip rate"), ("confidence_drop", "Confidence drop")),
)
