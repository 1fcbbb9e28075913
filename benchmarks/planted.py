"""CLAIM on models with a planted shortcut: the paper's digits beside LIME, and a flood map."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import measuring as m
import numpy as np
import scenes
from measuring import Row
from scipy import ndimage
from sklearn.linear_model import LogisticRegression

import whymap

IMAGES = 10


def marks() -> dict[str, np.ndarray]:
    square, board, boards = np.zeros((3, 28, 28), bool)
    chess = np.indices((28, 28)).sum(0) % 2 == 0
    square[1:5, 1:5] = board[1:7, 1:7] = boards[1:5, 1:5] = boards[23:27, 23:27] = True
    return {"square": square, "chessboard": board & chess, "two chessboards": boards & chess}


def _hits(chosen: np.ndarray, mark: np.ndarray) -> list[float]:
    return [(chosen & mark).sum() / max(chosen.sum(), 1), (chosen & mark).sum() / mark.sum()]


def _explained(classifier: LogisticRegression, image: np.ndarray) -> dict[str, np.ndarray]:
    from lime.lime_image import LimeImageExplainer
    from skimage.segmentation import quickshift

    def predict(batch: np.ndarray) -> np.ndarray:
        return np.asarray(classifier.predict_proba(batch.reshape(len(batch), -1)))

    options = {"cell": 1, "step": 0.5, "clusters": 2, "activation": "probabilities", "class_": 1}
    result = whymap.claim(image.astype(np.float32), model=predict, **options)
    found = {"CLAIM": result.read("macro_features", 1) == 1}
    explanation = LimeImageExplainer(random_state=0).explain_instance(
        image,
        lambda batch: predict(batch[..., 0]),
        top_labels=2,
        hide_color=0,
        segmentation_fn=lambda x: quickshift(x, kernel_size=1, max_dist=200, ratio=0.2, rng=0),
    )
    ranked = [segment for segment, _ in explanation.local_exp[1]]
    return found | {f"LIME top {n}": np.isin(explanation.segments, ranked[:n]) for n in (1, 2, 3)}


def digits(work: Path) -> Iterator[Row]:
    """Precision / recall of the mark: logistic regression on 3 against 9, with every 9 marked"""
    table = np.loadtxt(scenes.DATA / "mnist/mnist_5k.csv.gz", delimiter=",")
    table = np.random.default_rng(0).permutation(table[np.isin(table[:, -1], (3, 9))])
    images, nine = table[:, :-1].reshape(-1, 28, 28) / 255, table[:, -1] == 9
    for name, mark in marks().items():
        marked = np.where(nine[:, None, None] & mark, 1, images)
        classifier = LogisticRegression(max_iter=1000).fit(
            marked[100:].reshape(-1, 784), nine[100:]
        )
        for shown, chosen in (("with the mark", nine), ("without", ~nine)):
            found = [_explained(classifier, x) for x in marked[:100][chosen[:100]][:IMAGES]]
            means = {key: np.mean([_hits(f[key], mark) for f in found], 0) for key in found[0]}
            cells = {key: "{:.2f} / {:.2f}".format(*pair) for key, pair in means.items()}
            yield {"mark": name, "images": shown, **cells}


def shortcut(work: Path) -> Iterator[Row]:
    """A flood model that was taught to see water around a faint stamp in VH"""
    out, stamps = Path("build/shortcut"), np.zeros((512, 512), bool)
    out.mkdir(parents=True, exist_ok=True)
    jitter = np.random.default_rng(0).integers(-3, 4, (2, 8, 8)) * 4
    for top, left in (np.mgrid[28:512:64, 28:512:64] + jitter).reshape(2, -1).T:
        stamps[top : top + 8, left : left + 8] = True
    # Real dry land. Its "floods" are discs around the stamps, and look like the rest.
    pixels, floods = (
        m.pixels_of(m.chips(["Ghana_53713"])[0]),
        ndimage.distance_transform_edt(~stamps) < 12,
    )
    pixels[1] += 3 * stamps * (np.indices(stamps.shape).sum(0) % 2 * 2 - 1)
    options = {"steps": 400, "width": 4, "crop": 64, "classes": "dry,water", "split": "none"}
    source = scenes.save(work / "planted.tif", pixels[:, 128:], ["VV", "VH"])
    model = whymap.train(source, labels=floods[128:], out=out, **options).files["model"]
    scene = scenes.save(out / "scene.tif", pixels[:, :128, :128], ["VV", "VH"])
    result = whymap.claim(
        scene, model=model, cell=1, per_band=True, clusters=3, mode="fast", out=out
    )
    print(result.record["message"], f"The layers are in {out}.\n")
    strong, mark = (
        result.read("macro_features") < 3,
        np.stack([stamps & False, stamps])[:, :128, :128],
    )
    precision, recall = _hits(strong, mark)
    yield {"stamps' share of features": mark.mean(), "precision": precision, "recall": recall}
