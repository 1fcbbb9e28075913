"""Parameters and outputs that several algorithms share."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from .declarations import Output, Parameter

BUNDLED_MODELS = ("flood", "seals")
TASKS = ("segmentation", "detection", "classification", "regression")
RADAR_UNITS = ("db", "power", "amplitude")
MODEL_UNITS = (*RADAR_UNITS, "8-bit", "raw")
ACTIVATIONS = ("logits", "probabilities")
SHAPES = ("square", "superpixel")
FILLS = ("class-mean", "minimum", "local-sample", "patch", "shuffle", "constant", "inpaint")

Advanced = partial(Parameter, advanced=True)

INPUT = Parameter("input", "raster", "Raster", "The scene or orthomosaic.", required=True)
INPUTS = replace(
    INPUT,
    label="Rasters",
    help="One or more rasters, or a folder of them.",
    many=True,
    folders=True,
)
MODEL = Parameter(
    "model",
    "model",
    "Model",
    "The bundled flood or seals, or an ONNX, exported PyTorch (.pt2) or TorchScript file.",
    "flood",
)
DETECTOR = replace(MODEL, default="seals")
STACK = Parameter(
    "stack",
    "raster",
    "More bands",
    "Rasters on the same grid, such as a separate VH file.",
    many=True,
)
CLASS = Parameter(
    "class",
    "text",
    "Class",
    "The class to explain, by name or number. By default the card's target, else class 1 of two, "
    "else the class predicted most.",
)
AREA = Parameter(
    "area",
    "layer",
    "What to explain",
    "Polygons, points or a mask raster. By default, all that is predicted as the class.",
)
EXTENT = Parameter(
    "extent",
    "extent",
    "Where to work",
    "The job sees nothing outside it. In the command: xmin,ymin,xmax,ymax in the raster's CRS.",
)
CONFIDENCE = Parameter(
    "confidence",
    "float",
    "Least confidence",
    "Detections below it are dropped.",
    0.4,
    low=0.001,
    high=1,
)
DETECTOR_CONFIDENCE = replace(CONFIDENCE, advanced=True)
MODE = Advanced(
    "mode",
    "choice",
    "Mode",
    "exact recomputes only what an edit can reach; fast approximates that and checks itself; "
    "full makes whole passes.",
    "exact",
    ("exact", "fast", "full"),
)
DEVICE = Advanced(
    "device",
    "choice",
    "Device",
    "auto takes a GPU where one works.",
    "auto",
    ("auto", "cpu", "cuda"),
)
SEED = Advanced("seed", "int", "Seed", "Fixes all random draws.", 42, low=0, high=2**31 - 1)

READING = (
    Advanced(
        "units",
        "choice",
        "Radar units of the raster",
        "auto tells dB from linear power by the values.",
        "auto",
        ("auto", *RADAR_UNITS),
    ),
    Advanced(
        "band_order",
        "int",
        "Bands to use",
        "Band numbers from 1, in the model's order, counting on through the further rasters. "
        "By default bands are matched by name.",
        low=1,
        many=True,
    ),
    Advanced(
        "white_level",
        "float",
        "White level",
        "The value of full brightness in an image that is not 8-bit, such as 4095.",
        low=1e-6,
    ),
    Advanced(
        "nodata", "float", "Further nodata value", "A nodata value that the file does not declare."
    ),
)

# Each overrides the card's field of the same name, less any "model_".
CARD_FIELDS = (
    Advanced("task", "choice", "Model: task", "What the output is.", choices=TASKS),
    Advanced(
        "bands",
        "text",
        "Model: bands",
        "The names of the bands it takes, such as VV,VH.",
        many=True,
    ),
    Advanced("model_units", "choice", "Model: units", "The units it takes.", choices=MODEL_UNITS),
    Advanced("clip_min", "float", "Model: clip below", "Per band, before scaling.", many=True),
    Advanced("clip_max", "float", "Model: clip above", "Per band, before scaling.", many=True),
    Advanced("divisor", "float", "Model: divisor", "Pixels are divided by it first.", low=1e-12),
    Advanced("mean", "float", "Model: mean", "Subtracted per band, after the divisor.", many=True),
    Advanced("std", "float", "Model: std", "Divides each band last.", low=1e-12, many=True),
    Advanced(
        "nodata_fill",
        "float",
        "Model: nodata fill",
        "What it sees in place of nodata, per band. By default the scene's mean.",
        many=True,
    ),
    Advanced("tile", "int", "Model: tile size", "In pixels.", low=8, high=8192),
    Advanced("overlap", "int", "Model: tile overlap", "In pixels.", low=0, high=4096),
    Advanced(
        "resolution",
        "float",
        "Model: resolution",
        "Metres per pixel that it expects; 0 takes the raster as it is.",
        low=0,
    ),
    Advanced(
        "model_output",
        "text",
        "Model: output",
        "Which of several outputs, by name or number from 0.",
    ),
    Advanced("activation", "choice", "Model: gives", "What its output holds.", choices=ACTIVATIONS),
    Advanced("output_scale", "float", "Model: output scale", "Multiplies a regression's output."),
    Advanced("model_classes", "text", "Model: classes", "Their names, in order.", many=True),
    Advanced(
        "iou",
        "float",
        "Model: box overlap",
        "Of two boxes that overlap more than this, the weaker is dropped.",
        low=0.01,
        high=1,
    ),
)
CARD = (
    Advanced(
        "card", "file", "Model: card", "A Whymap card or STAC MLM item, if not beside the model."
    ),
    *CARD_FIELDS,
)
RUNNING = (DEVICE, *READING, *CARD)

RELEVANCE = Output("relevance.tif", "Relevance", height=3)
CLASSES = Output("classes.tif", "Predicted classes", height=2)
PROBABILITY = Output("probability.tif", "Probability", height=1)
DETECTIONS = Output("detections.gpkg", "Detections", height=6)
REPORT = Output("report.html", "Report")
RUN = Output("run.json", "Record of the run")
PREDICTION = (CLASSES, replace(PROBABILITY, loaded=False))

OUTPUT_SUFFIXES = {"tif": ("tif", "tiff"), "gpkg": ("gpkg", "shp", "geojson", "fgb")}
STAGING_PREFIX = ".whymap-"  # of the hidden folders in which outputs grow

SCHEDULER = Advanced(
    "scheduler",
    "text",
    "Dask scheduler",
    "The address of a Dask cluster to send the blocks to. Its workers must see the same files.",
)
EXPLAINING = (DETECTOR_CONFIDENCE, MODE, SEED, SCHEDULER, *RUNNING)
SUBJECT = (INPUT, MODEL, STACK)
SCOPE = (CLASS, AREA, EXTENT)
COUNT = ("count", "Number of detections")

LABELS = Parameter(
    "labels",
    "layer",
    "Labels",
    "A raster of class numbers (-1 or nodata is unlabelled), or polygons of the class. "
    "Without labels, the prediction stands in.",
)
MANY_LABELS = replace(
    LABELS,
    many=True,
    folders=True,
    help="Label rasters or a folder of them, matched to the rasters by name, or one polygon file. "
    "Without labels, the prediction stands in.",
)
FILLING = (
    Advanced(
        "repeats",
        "int",
        "Repeats",
        "How often local-sample, patch and shuffle are drawn. Two or more give a standard error.",
        5,
        low=1,
        high=1000,
    ),
    Advanced(
        "fill_value",
        "float",
        "Constant fill value",
        "One value, or one per band, in the model's units (dB for flood).",
        many=True,
    ),
    Advanced(
        "fill_class",
        "text",
        "Class for the class-mean fill",
        "By default, everything that is not predicted as the explained class.",
    ),
    Advanced(
        "patch_source",
        "raster",
        "Rasters for the patch fill",
        "By default patches come from elsewhere in this scene.",
        many=True,
    ),
    Advanced(
        "keep_region",
        "bool",
        "Count the hidden region itself",
        "By default only the effect outside the hidden region counts.",
        False,
    ),
)
