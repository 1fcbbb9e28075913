"""The algorithms that test an explanation."""

from __future__ import annotations

from dataclasses import replace

from . import common as c
from .common import Advanced
from .declarations import Algorithm, Output, Parameter

DELETION = (
    Advanced(
        "deletion_size",
        "int",
        "Size of deleted squares",
        "In pixels. By default as for occlusion.",
        low=1,
        high=2048,
    ),
    Advanced(
        "points",
        "int",
        "Points on a curve",
        "Each costs one pass over the scene.",
        16,
        low=2,
        high=4096,
    ),
)
AUC = ("auc", "Area under the deletion curve")

FAITHFULNESS = Algorithm(
    "faithfulness",
    "Faithfulness of a relevance map",
    "Trust",
    "Deletes regions from the most to the least relevant and follows the prediction. The faster it "
    "falls, compared with a random order, the more the map can be trusted. Takes maps from any "
    "tool.",
    (
        c.INPUT,
        Parameter(
            "relevance", "raster", "Relevance map", "Its first band is tested.", required=True
        ),
        c.MODEL,
        c.STACK,
        c.LABELS,
        *c.SCOPE,
        DELETION[0],
        replace(
            DELETION[1],
            default=None,
            help="Each costs a pass for each of five orders. By default 64, or 16 past a "
            "megapixel.",
        ),
        c.DETECTOR_CONFIDENCE,
        c.SEED,
        *c.RUNNING,
    ),
    (c.REPORT, Output("curve.csv", "Deletion curve"), c.RUN),
    (AUC, ("auc_random", "The same in random order")),
)

COMPARE = Algorithm(
    "compare",
    "Compare perturbations",
    "Trust",
    "Runs occlusion with several shapes, sizes and fills, and maps where they agree. The report "
    "says which setting was most faithful. With several rasters, it averages over them.",
    (
        c.INPUTS,
        c.MODEL,
        c.STACK,
        c.MANY_LABELS,
        Parameter(
            "shapes",
            "choice",
            "Regions",
            "square overlaps by half; tiles are squares that do not overlap.",
            ("square", "superpixel"),
            ("square", "tiles", "superpixel"),
            many=True,
        ),
        Parameter(
            "sizes", "int", "Region sizes", "In pixels.", (32, 64), low=1, high=2048, many=True
        ),
        Parameter(
            "fills",
            "choice",
            "Fills",
            "What replaces a hidden region.",
            ("class-mean", "minimum", "shuffle"),
            c.FILLS[:-1],
            many=True,
        ),
        Parameter(
            "preset",
            "choice",
            "Preset",
            "paper replaces the lists with all three shapes, 8, 32 and 128 px, and five fills.",
            "none",
            ("none", "paper"),
        ),
        *c.SCOPE,
        Advanced(
            "strides",
            "int",
            "Strides",
            "For square, in pixels. By default half of each size.",
            low=1,
            high=8192,
            many=True,
        ),
        replace(c.FILLING[0], default=2),
        *c.FILLING[1:],
        *DELETION,
        *c.EXPLAINING,
    ),
    (
        Output("disagreement.tif", "Disagreement", height=5),
        Output("consensus.tif", "Consensus", height=4),
        c.REPORT,
        Output("settings.csv", "Settings"),
        Output("pairs.csv", "Agreement of pairs"),
        Output("curves.csv", "Deletion curves"),
        Output("histograms.csv", "Histograms"),
        c.RUN,
    ),
    (AUC,),
)

SCENES = Algorithm(
    "scenes",
    "Scene types",
    "Trust",
    "Groups chips, or the tiles of a large scene, by their water and their relevance, and shows "
    "for which kind of scene the explanations are faithful.",
    (
        c.INPUTS,
        c.MODEL,
        c.STACK,
        c.MANY_LABELS,
        Parameter("clusters", "int", "Scene types", "How many groups to form.", 5, low=1, high=100),
        c.CLASS,
        Advanced(
            "chip",
            "int",
            "Chip size",
            "Larger rasters are cut into chips of this side.",
            512,
            low=32,
            high=4096,
        ),
        Advanced(
            "max_unlabelled",
            "float",
            "Most unlabelled share",
            "Chips with more unlabelled pixels are left out of the curves.",
            0.5,
            low=0,
            high=1,
        ),
        *DELETION,
        c.MODE,
        c.SEED,
        *c.RUNNING,
    ),
    (
        Output("scenes.gpkg", "Scene types"),
        c.REPORT,
        Output("properties.csv", "Properties"),
        Output("curves.csv", "Deletion curves"),
        Output("histograms.csv", "Histograms"),
        c.RUN,
    ),
    (("count", "Number of chips"),),
)
