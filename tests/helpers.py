"""Small networks with known behaviour, and ways to read outputs."""

import csv
import json
import warnings

import numpy as np
import onnx
import pyogrio
import shapely
import torch
import torch.nn.functional as F
from torch import nn


class SmallUNet(nn.Module):
    """Dark is water, and a random encoder and decoder add a dependence on the surroundings."""

    def __init__(self):
        super().__init__()
        self.first = nn.Conv2d(2, 4, 3, padding=1)
        self.deep = nn.Sequential(nn.Conv2d(4, 6, 3, padding=1), nn.BatchNorm2d(6), nn.ReLU())
        self.up = nn.ConvTranspose2d(6, 4, 2, 2)
        self.last = nn.Conv2d(8, 2, 3, padding=1)
        self.register_buffer(
            "prior", torch.tensor([0.08, -0.08]).repeat_interleave(18).view(2, 2, 3, 3)
        )

    def forward(self, x):
        x = (x + 18) / 4
        skip = self.first(x).relu()
        joined = torch.cat([skip, self.up(self.deep(F.max_pool2d(skip, 2)))], 1)
        return self.last(joined) + F.conv2d(x, self.prior, padding=1)


def small_unet():
    torch.manual_seed(0)
    return SmallUNet().eval()


class BlobDetector(nn.Module):
    """A YOLO head whose anchors, every 8 px, give a 24 px box on the dark mass near them."""

    def __init__(self, layout="anchors", rows=300):
        super().__init__()
        self.layout, self.rows = layout, rows
        ramp = (torch.arange(32.0) - 15.5).expand(32, 32)
        self.register_buffer("kernels", torch.stack([torch.ones(32, 32), ramp, ramp.T])[:, None])

    def forward(self, x):
        dark = (0.3 - x.mean(1, keepdim=True)).relu() / 0.3
        mass, across, down = F.conv2d(dark, self.kernels, stride=8, padding=12).unbind(1)
        across, down = across / (mass + 1e-3), down / (mass + 1e-3)
        ys, xs = (torch.arange(n) * 8.0 + 4 for n in mass.shape[1:])
        score = torch.sigmoid((mass - 200) / 20) * torch.exp(-(across**2 + down**2) / 200)
        size = torch.full_like(mass, 24)
        rows = torch.stack([across + xs, down + ys[:, None], size, size, score], 1).flatten(2)
        if self.layout == "anchors":
            return rows
        rows = rows.transpose(1, 2)
        if self.layout == "objectness":
            return torch.cat([rows, torch.full_like(rows[..., :1], 0.999)], 2)
        untied = (score + 1e-6 * xs + 1e-7 * ys[:, None])[:, None]
        peaks = (untied >= F.max_pool2d(untied, 3, 1, 1)).flatten(1)
        best, index = (rows[..., 4] * peaks).topk(self.rows)
        centres = rows[..., :2].gather(1, index[..., None].expand(-1, -1, 2))
        return torch.cat([centres - 12, centres + 12, best[..., None], 0 * best[..., None]], 2)


def blobs(shape, centres):
    """A bright, grainy picture with a dark 16 px square at each (row, column)."""
    picture = np.random.default_rng(0).integers(170, 220, (3, *shape), dtype=np.uint8)
    for row, column in centres:
        picture[:, max(row - 8, 0) : row + 8, max(column - 8, 0) : column + 8] = 0
    return picture


def to_onnx(module, path, shape=(1, 2, 32, 32), free=(0, 2, 3), card=None, metadata=None, **more):
    axes = {"x": {axis: f"free{axis}" for axis in free}}
    example = more.pop("example", torch.zeros(shape))
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module.eval(),
            (example,),
            path,
            dynamo=False,
            input_names=["x"],
            dynamic_axes=axes,
            opset_version=17,
        )
    stored = onnx.load(path)
    onnx.helper.set_model_props(stored, {"whymap": json.dumps(card)} if card else metadata or {})
    onnx.save(stored, path, **more)
    return path


def blob_detector(folder, layout="anchors", rows=300):
    card = {"units": "8-bit", "classes": ["blob"], "iou": 0.3}
    path = folder / f"{layout}.onnx"
    return to_onnx(BlobDetector(layout, rows), path, (1, 3, 160, 160), (), card)


def probabilities(net, pixels):
    with torch.no_grad():
        return net(torch.tensor(pixels, dtype=torch.float32)[None])[0].double().softmax(0).numpy()


def features(path):
    meta, _, shapes, columns = pyogrio.raw.read(path)
    return {"shape": shapely.from_wkb(shapes), **dict(zip(meta["fields"], columns, strict=True))}


def region_scores(result, field="relevance"):
    found = features(result.files["regions"])
    return found[field][np.argsort(found["region"])]


def table(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def relative_error(found, expected):
    return np.linalg.norm(np.ravel(found) - np.ravel(expected)) / np.linalg.norm(expected)


def logged(result, text):
    return any(text in line for line in result.record["log"])
