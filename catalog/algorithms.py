"""The algorithms, each with its own parameters and files."""

from __future__ import annotations

from dataclasses import replace

from . import common as c
from .common import Advanced
from .declarations import Algorithm, Output, Parameter

SCHEDULER = Advanced(
    "scheduler",
    "text",
    "Dask scheduler",
    "The address of a Dask cluster to send the blocks to. Its workers must see the same files.",
)
EXPLAINING = (c.DETECTOR_CONFIDENCE, c.MODE, c.SEED, SCHEDULER, *c.RUNNING)
SUBJECT = (c.INPUT, c.MODEL, c.STACK)
SCOPE = (c.CLASS, c.AREA, c.EXTENT)
COUNT = ("count", "Number of detections")

PREDICT = Algorithm(
    "predict",
    "Predict",
    "Predict",
    "Runs a segmentation, classification or regression model over a raster of any size. "
    "The bundled flood model maps water in calibrated Sentinel-1 VV and VH.",
    (*SUBJECT, c.EXTENT, SCHEDULER, *c.RUNNING),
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
        SCHEDULER,
        *c.RUNNING,
    ),
    (c.DETECTIONS, c.RUN),
    (COUNT,),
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

OCCLUSION = Algorithm(
    "occlusion",
    "Occlusion relevance",
    "Explain",
    "Hides one region at a time and maps how much the prediction falls. Orange is evidence for the "
    "class or detection, purple is evidence against it. For a segmentation, band 2 is the effect "
    "in square metres.",
    (
        *SUBJECT,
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
        *SCOPE,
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
        *FILLING,
        *INPAINTING,
        *EXPLAINING,
    ),
    (
        c.DETECTIONS,
        Output("regions.gpkg", "Regions", loaded=False),
        c.RELEVANCE,
        *c.PREDICTION,
        c.RUN,
    ),
    (COUNT,),
)

CLAIM = Algorithm(
    "claim",
    "CLAIM macro-features",
    "Explain",
    "Nudges each cell of pixels up and down, and groups the cells by how the model responds. "
    "The groups come from the model and not from the image, so they can expose a cue that is "
    "invisible or scattered.",
    (
        *SUBJECT,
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
        *SCOPE,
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
        *EXPLAINING,
    ),
    (
        c.DETECTIONS,
        c.RELEVANCE,
        Output("macro_features.tif", "Macro-features"),
        *c.PREDICTION,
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
        Output("counterfactuals.gpkg", "Counterfactuals"),
        Output("edited.tif", "Edited raster"),
        c.REPORT,
        Output("effects.csv", "Effects"),
        c.RUN,
    ),
    (COUNT, ("flip_rate", "Flip rate"), ("confidence_drop", "Confidence drop")),
)

LABELS = Parameter(
    "labels",
    "layer",
    "Labels",
    "A raster of class numbers (-1 or nodata is unlabelled), or polygons of the class. "
    "Without labels, the prediction stands in.",
)
MANY_LABELS = replace(
    LABELS,
    kind="file",
    many=True,
    help="Label rasters or a folder of them, matched to the rasters by name, or one polygon file. "
    "Without labels, the prediction stands in.",
)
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
    "falls, compared with a random order, the more the map can be trusted. Takes maps from any tool.",
    (
        c.INPUT,
        Parameter(
            "relevance", "raster", "Relevance map", "Its first band is tested.", required=True
        ),
        c.MODEL,
        c.STACK,
        LABELS,
        *SCOPE,
        DELETION[0],
        replace(
            DELETION[1],
            default=None,
            help="Each costs a pass for each of five orders. By default 64, or 16 past a megapixel.",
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
        MANY_LABELS,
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
        *SCOPE,
        Advanced(
            "strides",
            "int",
            "Strides",
            "For square, in pixels. By default half of each size.",
            low=1,
            high=8192,
            many=True,
        ),
        replace(FILLING[0], default=2),
        *FILLING[1:],
        *DELETION,
        *EXPLAINING,
    ),
    (
        Output("disagreement.tif", "Disagreement"),
        Output("consensus.tif", "Consensus"),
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
        MANY_LABELS,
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
            MANY_LABELS,
            help="Rasters of class numbers from 0 (-1, 255 or nodata is unlabelled), or a folder of "
            "them, matched to the images by name. A Sen1Floods11 folder needs none.",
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
            "Each takes eight crops of 128 px.",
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

ALGORITHMS = {
    algorithm.name: algorithm
    for algorithm in (
        PREDICT,
        DETECT,
        OCCLUSION,
        CLAIM,
        COUNTERFACTUAL,
        FAITHFULNESS,
        COMPARE,
        SCENES,
        TRAIN,
        INSPECT,
    )
}
