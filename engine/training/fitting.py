"""The training loop: random crops, resumable, keeping the weights that validate best."""

from __future__ import annotations

import copy
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from ..feedback import Feedback
from .examples import UNLABELLED, Example, Examples
from .unet import LEVELS, UNet

BATCH = 8
LEARNING_RATE = 2e-3
VALIDATIONS = 8
VALIDATION_PIECES = 48  # or validating a whole scene would take longer than training
WIND_DB = (2, 11)
SECONDS_BETWEEN_CHECKPOINTS = 20


@dataclass
class Trainer:
    examples: Examples
    steps: int
    width: int
    crop: int
    seed: int
    device: str

    def __post_init__(self) -> None:
        self._pieces = self.examples.part("train")
        self.classes = len(self.examples.card.classes or [])
        sample = np.hstack(
            [
                p.load()[:-1, ::4, ::4].reshape(self.examples.channels, -1)
                for p in self._pieces[:500]
            ]
        )
        self.mean, spread = np.nanmean(sample, 1, dtype=float), np.nanstd(sample, 1, dtype=float)
        self.std = np.where(spread > 0, spread, 1)
        with torch.random.fork_rng([]):
            torch.manual_seed(self.seed)
            self.network = UNet(self.examples.channels, self.classes, self.width)
        self.network.to(self.device, memory_format=torch.channels_last)

    def _normalised(self, piece: np.ndarray) -> np.ndarray:
        pixels = (piece[:-1] - self.mean[:, None, None]) / self.std[:, None, None]
        return np.asarray(pixels, np.float32)

    def _crop(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Half the crops are centred on a class drawn evenly, so that rare classes are seen."""
        counts = np.array([piece.counts[: self.classes] for piece in self._pieces], float)
        wanted = rng.choice(np.flatnonzero(counts.sum(0))) if rng.random() < 0.5 else None
        weights = np.sqrt(counts.sum(1) if wanted is None else counts[:, wanted])
        piece = self._pieces[rng.choice(len(counts), p=weights / weights.sum())].load()
        places = np.flatnonzero(piece[-1] >= 0 if wanted is None else piece[-1] == wanted)
        centre = np.unravel_index(rng.choice(places), piece.shape[1:]) + rng.integers(
            -self.crop // 3, self.crop // 3, 2
        )
        top, left = (centre - self.crop // 2).clip(
            0, np.maximum(np.array(piece.shape[1:]) - self.crop, 0)
        )
        part = piece[:, top : top + self.crop, left : left + self.crop]
        crop = np.full((len(piece), self.crop, self.crop), np.nan, np.float32)
        crop[:, : part.shape[1], : part.shape[2]] = part
        crop = np.rot90(crop[..., :: rng.choice([1, -1])], int(rng.integers(4)), (1, 2))
        self._vary_water(crop, rng)
        # Scenes differ in calibration and light, so their level must not be learnt too exactly.
        shift = rng.normal(0, 0.2) + rng.normal(0, 0.15, (len(crop) - 1, 1, 1))
        pixels = self._normalised(crop) * rng.uniform(0.9, 1.1) + shift
        return np.nan_to_num(pixels).astype(np.float32), np.nan_to_num(
            crop[-1], nan=UNLABELLED
        ).astype(np.int64)

    def _vary_water(self, crop: np.ndarray, rng: np.random.Generator) -> None:
        """Few labels show water with no shore in sight, or wind, which brightens VV but not VH."""
        card = self.examples.card
        names, bands = card.classes or [], card.bands or []
        if card.units != "db" or "water" not in names or not {"VV", "VH"} <= set(bands):
            return
        water = crop[-1] == names.index("water")
        if water.mean() > 0.4 and rng.random() < 0.25:
            crop[:, ~water] = rng.choice(crop[:, water], (~water).sum(), axis=1)
            water[:] = True
        crop[bands.index("VV")][water] += rng.uniform(*WIND_DB) * (rng.random() < 0.5)

    def _loss(self, step: int) -> torch.Tensor:
        rng = np.random.default_rng([self.seed, step])
        crops = zip(*(self._crop(rng) for _ in range(BATCH)), strict=True)
        pixels, labels = (torch.from_numpy(np.stack(part)).to(self.device) for part in crops)
        logits = self.network(pixels.contiguous(memory_format=torch.channels_last))
        truth = labels[:, None] == torch.arange(self.classes, device=self.device)[:, None, None]
        guess = logits.softmax(1) * (labels >= 0)[:, None]
        dice = (2 * (guess * truth).sum((0, 2, 3)) + 1) / ((guess + truth).sum((0, 2, 3)) + 1)
        loss: torch.Tensor = (
            F.cross_entropy(logits, labels, ignore_index=UNLABELLED) + 1 - dice.mean()
        )
        return loss

    def weigh(self, weights: list[float]) -> None:
        """Multiply each class's odds by its weight."""
        self.network.head.bias.data += torch.tensor(weights, device=self.device).log()

    def confusion(self, example: Example) -> np.ndarray:
        """Pixel counts, [labelled class, predicted class]."""
        piece = example.load()
        rows, columns = piece.shape[1:]
        pixels = torch.from_numpy(np.nan_to_num(self._normalised(piece)))[None].to(self.device)
        with torch.no_grad():
            logits = self.network.eval()(
                F.pad(pixels, (0, -columns % 2**LEVELS, 0, -rows % 2**LEVELS))
            )
        predicted, known = logits[0, :, :rows, :columns].argmax(0).cpu().numpy(), piece[-1] >= 0
        pairs = piece[-1][known].astype(int) * self.classes + predicted[known]
        return np.bincount(pairs, minlength=self.classes**2).reshape(self.classes, -1)

    def fit(
        self, checkpoint: Path | None, feedback: Feedback, quality: Callable[[np.ndarray], float]
    ) -> dict[str, Any]:
        """The history: `losses` per step, and `validations` as (step, quality)."""
        network, validation = self.network, self.examples.part("validation")
        validation = validation[:: max(math.ceil(len(validation) / VALIDATION_PIECES), 1)]
        optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
        state: dict[str, Any] = {"losses": [], "validations": [], "best": None}
        if checkpoint and checkpoint.exists():
            state = torch.load(checkpoint, self.device, weights_only=True)
            network.load_state_dict(state["network"])
            optimiser.load_state_dict(state["optimiser"])
            feedback.log(f"Training: resuming after step {len(state['losses'])}.")
        advance, saved = (
            feedback.counter("Training", self.steps - len(state["losses"])),
            time.monotonic(),
        )
        for step in range(len(state["losses"]) + 1, self.steps + 1):
            schedule = min(step / (0.05 * self.steps), 1) * (
                0.51 + 0.49 * math.cos(math.pi * step / self.steps)
            )
            optimiser.param_groups[0]["lr"] = LEARNING_RATE * schedule
            network.train().zero_grad()
            (loss := self._loss(step)).backward()
            optimiser.step()
            state["losses"].append(loss.item())
            if validation and (self.steps - step) % math.ceil(self.steps / VALIDATIONS) == 0:
                score = quality(np.sum([self.confusion(piece) for piece in validation], 0))
                if all(score >= earlier for _, earlier in state["validations"]):
                    state["best"] = copy.deepcopy(network.state_dict())
                state["validations"].append((step, score))
            if checkpoint and time.monotonic() - saved > SECONDS_BETWEEN_CHECKPOINTS:
                checkpoint.parent.mkdir(0o700, parents=True, exist_ok=True)
                state |= {"network": network.state_dict(), "optimiser": optimiser.state_dict()}
                torch.save(state, checkpoint.with_suffix(".part"))
                checkpoint.with_suffix(".part").replace(checkpoint)
                saved = time.monotonic()
            advance(1)
        if state["best"]:
            network.load_state_dict(state["best"])
        return state
