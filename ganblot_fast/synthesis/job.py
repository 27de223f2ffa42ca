"""A synthesis job, and the batches in which the engine takes it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple, TypeAlias

from ganblot_fast.model.processes import Processes
from ganblot_fast.synthesis.engine import Engine
from ganblot_fast.synthesis.inputs import padded_shape
from ganblot_fast.synthesis.pairs import Pairs
from ganblot_fast.synthesis.ranges import even_ranges
from ganblot_fast.synthesis.shelf import Shelf

_BATCH_PAIRS = 128
_BATCH_PIXELS = 1 << 26
_TURN_PIXELS = 1 << 21


class Row(NamedTuple):
    """One mask in some of its styles."""

    mask: int
    styles: Sequence[int]


Batch: TypeAlias = list[Row]  # of one padded size, and with equally many styles
# Prepared, rendered and saved in one go each, since a change of task empties the caches.
Turn: TypeAlias = list[Batch]


@dataclass(frozen=True)
class Job:
    masks: Shelf
    styles: Shelf  # strips [H, W], or codes
    pairs: Pairs
    seed: int

    @property
    def has_strips(self) -> bool:
        return len(self.styles.shapes[0]) == 2

    def turns(self, engine: Engine, processes: Processes) -> Iterator[Turn]:
        """This process's share. It is the same on every run, so rounding is too."""
        turn: Turn = []
        sizes: list[int] = []
        for batch in self._batches(engine, processes):
            turn.append(batch)
            sizes += (math.prod(self.masks.shapes[mask]) for mask, _ in pairs_in([batch]))
            if len(sizes) >= _BATCH_PAIRS or sum(sizes) >= _TURN_PIXELS:
                yield turn
                turn, sizes = [], []
        if turn:
            yield turn

    def _batches(self, engine: Engine, processes: Processes) -> Iterator[Batch]:
        def form(row: Row) -> tuple[int, int, int, int]:
            height, width = padded_shape(self.masks.shapes[row.mask], engine.config)
            return height * width, height, width, len(row.styles)

        rows = [
            Row(mask, styles[start:stop])
            for mask, styles in enumerate(self.pairs)
            for start, stop in even_ranges(len(styles), _most_pairs(form(Row(mask, styles))[0]))
        ]
        # Largest first, so that buffers seldom grow. Then equal styles meet, and are encoded once.
        rows.sort(key=lambda row: row.styles[0])
        rows.sort(key=form, reverse=True)
        # Shared out before they are batched, since batches depend on each process's device.
        share = rows[processes.rank :: processes.count]
        for (pixels, _, _, styles), alike in groupby(share, form):
            group = list(alike)
            size = min(_most_pairs(pixels) // styles, engine.masks_at_once(pixels))
            yield from (group[start : start + size] for start in range(0, len(group), size))


def pairs_in(turn: Turn) -> list[tuple[int, int]]:
    return [(mask, style) for batch in turn for mask, styles in batch for style in styles]


def _most_pairs(pixels: int) -> int:
    return max(1, min(_BATCH_PAIRS, _BATCH_PIXELS // pixels))
