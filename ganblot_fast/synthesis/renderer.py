"""Feeds a job's batches to the engine."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, chain, pairwise, starmap
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ganblot_fast.model.band_maps import band_strengths, soften
from ganblot_fast.model.processes import Processes
from ganblot_fast.synthesis.downloads import to_arrays
from ganblot_fast.synthesis.engine import Engine
from ganblot_fast.synthesis.inputs import padded_shape
from ganblot_fast.synthesis.job import Batch, Job, Turn, pairs_in
from ganblot_fast.synthesis.keys import mask_rng, pair_keys
from ganblot_fast.synthesis.modulation import Styles
from ganblot_fast.synthesis.shelf import Shelf

_STRIPS_AT_ONCE = 64


class Blot(NamedTuple):
    mask: int  # positions among the inputs
    style: int
    image: np.ndarray  # uint8 [H, W]


class Renderer:
    """One process's `turns` of a job. Rendering only some of them gives those the same pixels."""

    def __init__(
        self,
        engine: Engine,
        encode_strips: Callable[[Sequence[np.ndarray]], Tensor],
        job: Job,
        processes: Processes,
    ) -> None:
        self._engine, self._encode_strips, self._job = engine, encode_strips, job
        self.turns = list(job.turns(engine, processes))
        used = (style for turn in self.turns for _, style in pairs_in(turn))
        self._in_order_of_use = list(dict.fromkeys(used))
        self._places = {style: place for place, style in enumerate(self._in_order_of_use)}
        self._codes = Shelf()
        self._code_numbers: dict[int, int] = {}
        self._latest: tuple[list[int], Styles] | None = None

    def render(self, turns: Sequence[Turn]) -> Iterator[list[Blot]]:
        shapes = self._job.masks.shapes
        for turn, batches in zip(turns, to_arrays(map(self._launch, turns)), strict=True):
            yield [
                Blot(mask, style, image[: shapes[mask][0], : shapes[mask][1]].copy())
                for (mask, style), image in zip(pairs_in(turn), chain(*batches), strict=True)
            ]

    def with_codes(self, turn: Turn) -> Turn:
        """Runs CLIP for the turn's styles. Any thread may then render it."""
        # CLIP takes fixed groups, so that a resumed job rounds alike.
        for _, style in pairs_in(turn) if self._job.has_strips else ():
            if style not in self._code_numbers:
                first = self._places[style] // _STRIPS_AT_ONCE * _STRIPS_AT_ONCE
                group = self._in_order_of_use[first : first + _STRIPS_AT_ONCE]
                codes = self._encode_strips([self._job.styles[member] for member in group])
                for member, code in zip(group, codes.cpu().numpy(), strict=True):
                    self._code_numbers[member] = self._codes.append(code)
        return turn

    def _launch(self, turn: Turn) -> list[Tensor]:
        engine, latest = self._engine, self._latest
        # The caller's autocast would change the images.
        with torch.autocast(engine.device.type, enabled=False):
            used = [style for _, style in pairs_in(self.with_codes(turn))]
            if latest is None or latest[0] != used:
                codes = np.stack([self._code(style) for style in used])
                latest = self._latest = used, engine.encode_styles(torch.from_numpy(codes))
            maps, keys = list(map(self._maps, turn)), list(map(self._keys, turn))
            spans = pairwise(accumulate(map(len, keys), initial=0))
            return list(map(engine.render, maps, starmap(latest[1].rows, spans), keys))

    def _maps(self, batch: Batch) -> Tensor:
        job, engine = self._job, self._engine
        size = padded_shape(job.masks.shapes[batch[0].mask], engine.config)
        strengths = np.zeros((len(batch), 1, *size), np.float32)
        for padded, (mask, _) in zip(strengths[:, 0], batch, strict=True):
            height, width = job.masks.shapes[mask]
            rng = mask_rng(job.seed, job.masks.hashes[mask])
            padded[:height, :width] = band_strengths(job.masks[mask], rng)
        return soften(torch.from_numpy(strengths).to(engine.device, non_blocking=True))[:, 0]

    def _keys(self, batch: Batch) -> Tensor:
        seed, masks, styles = self._job.seed, self._job.masks.hashes, self._job.styles.hashes
        return torch.cat(
            [pair_keys(seed, masks[row.mask], [styles[n] for n in row.styles]) for row in batch]
        )

    def _code(self, style: int) -> np.ndarray:
        job = self._job
        return self._codes[self._code_numbers[style]] if job.has_strips else job.styles[style]
