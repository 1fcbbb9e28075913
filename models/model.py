"""A network with everything that is known about it, from its card and from probing it."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, softmax

from ..errors import ModelError, first_line
from .backends import Backend
from .batching import Batcher
from .card import Card
from .decoders import Decoder
from .geometry import Geometry
from .graph import Graph, specialise
from .lazy_boxes import LazyBoxes

MAX_BANDS = 256
PROBE_SIZE = (256, 384)  # not square, so that a resize to a fixed size shows
CHECKED_ANCHORS = 397  # one in so many
Size = tuple[int, int]


class MapLayout(NamedTuple):
    """Output cell i covers input pixels from margin + i * ratio on; both are (rows, columns)."""

    ratio: Size
    margin: Size


class Model:
    def __init__(
        self,
        backend: Backend,
        card: Card,
        output: int,
        device: str,
        card_sources: list[str],
        raster_shape: tuple[int, int, int] | None = None,
    ) -> None:
        self.backend, self.card, self.card_sources = backend, card, card_sources
        self.requested_device, self.output_index = device, output
        self.batcher = Batcher(backend.input_shape[0] or 1 << 16)
        self._last_tile: tuple[np.ndarray, np.ndarray] | None = None
        self.graph_problem: str | None = None
        self.graph = functools.lru_cache(2)(self._specialise)
        self.recipe: tuple[Any, ...] = ()  # how another process loads the same model
        declared = backend.input_shape
        self.input_last = (declared[3] or 1 << 30) < (declared[1] or MAX_BANDS + 1) and (
            declared[1] is None or declared[1] == declared[2] or (declared[3] or 0) <= 16
        )
        channels, rows, columns = (
            declared[i] for i in ((3, 1, 2) if self.input_last else (1, 2, 3))
        )
        self.fixed_size: Size | None = (rows, columns) if rows and columns else None
        if channels and channels > MAX_BANDS:
            raise ModelError(f"The model takes {channels} bands and the limit is {MAX_BANDS}.")
        self.output_last = False
        raw = self._probe(channels, raster_shape)
        self._check_card()
        self._understand_output(raw)
        self.halo: int | None = None
        self.stride = 1
        if self.is_map and not self.fixed_size and (graph := self.graph(self.probe_size)):
            geometry = Geometry(graph)
            self.halo, self.stride = geometry.halo(), geometry.stride
            sizes = (math.prod(graph.shapes.get(node.output, ())) for node in graph.nodes)
            self.values_per_pixel = max(sum(sizes) / math.prod(self.probe_size), 1)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.recipe

    def _probe(self, declared: int | None, hint: tuple[int, int, int] | None) -> np.ndarray:
        """Find an input shape that runs, and return the raw output for noise of that shape."""
        known = declared or len(self.card.bands or [])
        counts = [known] if known else [*(hint or ())[:1], 3, 2, 1, *range(4, 17)]
        stated = [(self.card.tile, self.card.tile)] if self.card.tile else []
        sizes = [self.fixed_size] if self.fixed_size else [PROBE_SIZE, *stated]
        sizes += [hint[1:]] if hint and max(hint[1:]) <= 2048 else []
        errors = []
        for self.channels, self.probe_size in itertools.product(counts, sizes):
            try:
                raw = self._call(self._noise(1.0))
            except Exception as error:  # a user's module or function can raise anything
                errors.append(error)
            else:
                if raw.ndim == 2 and stated and self.probe_size not in (*stated, self.fixed_size):
                    continue  # a vector's length may depend on the size
                if self.probe_size != PROBE_SIZE:
                    self.fixed_size = self.probe_size
                return raw
        raise ModelError(
            f"The model does not run on a test image ({first_line(errors[0])}): "
            "state its bands and tile size, or export it again."
        ) from errors[0]

    def _noise(self, spread: float) -> np.ndarray:
        shape = (1, self.channels, *self.probe_size)
        return np.random.default_rng(0).random(shape, np.float32) * np.float32(spread)

    def _check_card(self) -> None:
        for name in ("bands", "mean", "std", "clip_min", "clip_max", "nodata_fill"):
            values = getattr(self.card, name)
            if values and len(values) != self.channels and (name == "bands" or len(values) > 1):
                raise ModelError(
                    f"The card lists {len(values)} values for {name} and the model takes "
                    f"{self.channels} bands: give one for each band."
                )

    def _understand_output(self, raw: np.ndarray) -> None:
        def is_picture(shape: tuple[int, ...]) -> bool:
            return min(shape) > 1 and _map_layout(self.probe_size, (shape[0], shape[1])) is not None

        if raw.ndim == 4 and is_picture(raw.shape[1:3]):
            self.output_last = self.input_last or not is_picture(raw.shape[2:])
        self.is_map = self.output_last or (raw.ndim in (3, 4) and is_picture(raw.shape[-2:]))
        is_vector = max(raw.shape[2:], default=1) == 1
        guess = "segmentation" if self.is_map else "classification" if is_vector else "detection"
        self.task = self.card.task or guess
        if self.task not in (guess, "regression") or (guess == "detection" and raw.ndim != 3):
            raise ModelError(
                f"An output of shape {raw.shape} is not that of a {self.task} model: "
                "correct the task, or choose another output."
            )
        self.gives_probabilities = False
        if self.task == "detection":
            self.decoder = Decoder.recognise(raw, self.probe_size, self.card.classes)
            self.classes = self.card.classes or [f"class {i}" for i in range(self.decoder.classes)]
            self._probe_output = raw[0]
            return
        outputs = self.canonical(raw)
        self._layout = _map_layout(self.probe_size, outputs.shape[2:]) if self.is_map else None
        self.classes = self._class_names(outputs.shape[1])
        if self.task != "regression":
            activation = self.card.activation or self._recognise_activation(outputs)
            self.gives_probabilities = activation == "probabilities"
            self.card = dataclasses.replace(self.card, activation=activation)

    def _class_names(self, channels: int) -> list[str]:
        names, binary = self.card.classes, channels == 1 and self.task != "regression"
        count = 2 if binary else channels
        if names and binary and len(names) == 1:
            return ["background", *names]
        if names and len(names) != count:
            raise ModelError(
                f"The card names {len(names)} classes and the model gives {count}: correct the "
                "names."
            )
        return names or [
            f"{'output' if self.task == 'regression' else 'class'} {i}" for i in range(count)
        ]

    def _recognise_activation(self, outputs: np.ndarray) -> str:
        """Probabilities stay within 0 and 1 however wild the input; log-softmax acts as logits."""
        if outputs.min() < 0 or outputs.max() > 1.001:
            return "logits"
        for spread in (100.0, -100.0):
            wild = self._call(self._noise(spread))
            if (wild < 0).any() or (wild > 1.001).any():
                return "logits"
        return "probabilities"

    def _call(self, batch: np.ndarray) -> np.ndarray:
        return _as_scores(self.backend.run(self._fed(batch), self.output_index)[: len(batch)])

    def _fed(self, batch: np.ndarray) -> np.ndarray:
        count, kind = len(batch), self.backend.input_type
        spare = (self.backend.input_shape[0] or count) - count
        if spare:
            batch = np.concatenate([batch, np.repeat(batch[:1], spare, 0)])
        if kind.kind in "iu":
            batch = batch.round().clip(np.iinfo(kind).min, np.iinfo(kind).max)
        return np.ascontiguousarray(batch.transpose(0, 2, 3, 1) if self.input_last else batch, kind)

    @property
    def side_by_side(self) -> int:
        """How many tiles `run` takes at once, a core for each."""
        singly = self.task == "detection" and self.backend.input_shape[0] in (None, 1)
        return self.backend.lanes if singly else 1

    def _parts(self, batch: np.ndarray) -> list[np.ndarray]:
        if min(self.side_by_side, len(batch)) < 2:
            return self.batcher.map(lambda part: self._call(batch[part]), len(batch))
        tiles = [self._fed(tile[None]) for tile in batch]
        return list(map(_as_scores, self.backend.run_each(tiles, self.output_index)))

    def canonical(self, raw: np.ndarray) -> np.ndarray:
        if self.task == "detection":
            return raw
        if self.output_last:
            return raw.transpose(0, 3, 1, 2)
        return raw.reshape(len(raw), -1, *(raw.shape[-2:] if self.is_map else ()))

    def run(self, batch: np.ndarray) -> np.ndarray:
        """Raw outputs of NCHW inputs: maps [B, K, h, w], vectors [B, K], or a detector's rows."""
        with _failures_named(batch):
            parts = self._parts(batch)
        outputs = parts[0] if len(parts) == 1 else np.concatenate(parts)
        outputs = self.canonical(_without_nan(outputs))
        if self.is_map and _map_layout(batch.shape[2:], outputs.shape[2:]) != self._layout:
            raise ModelError(
                f"The model's output of {outputs.shape[2:]} cannot be laid on a tile of "
                f"{batch.shape[2:]}: state a tile size that it was made for."
            )
        return outputs

    def run_tile(self, pixels: np.ndarray) -> np.ndarray:
        """One tile's raw output. The last is kept, as a chip is predicted and then explained."""
        last = self._last_tile
        if last is None or not np.array_equal(last[0], pixels):
            last = self._last_tile = pixels.copy(), self.run(pixels[None])[0]
        return last[1]

    @functools.cached_property
    def lazy_boxes(self) -> LazyBoxes | None:
        """None unless it gives the model's own output for the probe."""
        stored = self.backend.as_onnx(()) if self.side_by_side > 1 else None
        if stored is None:
            return None
        with contextlib.suppress(Exception):  # any other head runs whole
            output = self.backend.output_names[self.output_index]
            lazy = LazyBoxes(stored, self.backend.input_name, output)
            anchors = lazy.start(self._fed(self._noise(1.0)), self.probe_size[0])
            wanted = np.arange(len(anchors.confidence)) % CHECKED_ANCHORS == 0
            wanted[-1] = True
            if np.allclose(anchors.table(wanted), self._probe_output[:, wanted], 1e-3, 1e-6):
                return lazy
        return None

    def run_confident(self, batch: np.ndarray, confidence: float) -> list[np.ndarray]:
        """A detector's outputs, from which rows below the confidence may be missing."""
        if (lazy := self.lazy_boxes) is None:
            return list(self.run(batch))

        def table(tile: np.ndarray) -> np.ndarray:
            return lazy.start(self._fed(tile[None]), tile.shape[1]).reaching(confidence)

        with _failures_named(batch), ThreadPoolExecutor(self.side_by_side) as pool:
            return list(map(_without_nan, pool.map(table, batch)))

    def accepts(self, size: Size) -> bool:
        try:
            self.run(np.zeros((1, self.channels, *size), np.float32))
        except ModelError:
            return False
        return True

    def values(self, output: np.ndarray) -> np.ndarray:
        """One raw output [K, ...] as class probabilities, or as a regression's values."""
        if self.task == "regression":
            return output * (self.card.output_scale or 1)
        if len(output) == 1:
            positive = output if self.gives_probabilities else expit(output)
            return np.concatenate([1 - positive, positive])
        return output if self.gives_probabilities else np.asarray(softmax(output, axis=0))

    def layout(self, size: Size) -> MapLayout:
        """Where the output lies on a tile of this size. A vector counts as a map of one cell."""
        return self._layout or MapLayout(size, (0, 0))

    def _specialise(self, size: Size) -> Graph | None:
        """The graph for tiles of this size, or None, with the reason in `graph_problem`."""
        shape = (1, self.channels, *size)
        try:
            proto = self.backend.as_onnx((1, *size, self.channels) if self.input_last else shape)
            if proto is None:
                raise ValueError("a Python function has no graph")
            output = proto.graph.output[self.output_index].name
            return specialise(proto, shape, output, self.input_last, self.output_last)
        except Exception as error:  # whole passes still work
            self.graph_problem = first_line(error)
            return None


@contextlib.contextmanager
def _failures_named(batch: np.ndarray) -> Iterator[None]:
    try:
        yield
    except ModelError:
        raise
    except Exception as error:
        raise ModelError(
            f"The model fails on an input of shape {batch.shape} ({first_line(error)}): "
            "state a tile size that it accepts."
        ) from error


def _without_nan(outputs: np.ndarray) -> np.ndarray:
    if np.isnan(outputs).any():
        raise ModelError("The model returns NaN: check the units and scaling in its card.")
    return outputs


def _as_scores(raw: np.ndarray) -> np.ndarray:
    if raw.dtype.kind != "f":
        raise ValueError("its output is whole numbers, such as class ids, and not scores")
    return raw.astype(np.promote_types(raw.dtype, np.float32), copy=False)


def _map_layout(size: Size, output: Size) -> MapLayout | None:
    """A whole ratio is a coarser map; otherwise the output is the middle of the tile."""
    (rows, columns), (output_rows, output_columns) = size, output
    ratio = rows // output_rows
    if (output_rows * ratio, output_columns * ratio) == (rows, columns):
        return MapLayout((ratio, ratio), (0, 0))
    lost = rows - output_rows
    if lost == columns - output_columns and lost % 2 == 0 and lost > 0:
        return MapLayout((1, 1), (lost // 2, lost // 2))
    return None
