"""The Python front end: images in, images out."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ganblot_fast.data.images import ImageSource
from ganblot_fast.model.checkpoint import load_checkpoint
from ganblot_fast.model.devices import choose_device
from ganblot_fast.model.processes import Processes
from ganblot_fast.model.style_encoder import StyleEncoder
from ganblot_fast.synthesis.engine import Engine
from ganblot_fast.synthesis.inputs import listed, read_masks, read_styles
from ganblot_fast.synthesis.job import Job
from ganblot_fast.synthesis.pairs import count_pairs, draw_pairs, side_by_side
from ganblot_fast.synthesis.precision import checked_engine
from ganblot_fast.synthesis.renderer import Blot, Renderer
from ganblot_fast.synthesis.shelf import Shelf

Images = ImageSource | Iterable[ImageSource]
_MANY_STRIPS = 8  # For fewer, CLIP needs too little memory to be worth mapping buffers afresh.


class GanBlot:
    """A frozen model that makes a synthetic blot from each pair of a band mask and a style."""

    def __init__(self, engine: Engine, style_codes: Tensor, checkpoint_hash: str) -> None:
        self.engine = engine
        self.style_codes = style_codes
        self.checkpoint_hash = checkpoint_hash

    @classmethod
    def load(
        cls, path: str | Path | None = None, device: str | torch.device | None = None
    ) -> "GanBlot":
        """Load a checkpoint, or the bundled one, onto `device`: by default a GPU, if any."""
        device, checkpoint = choose_device(device), load_checkpoint(path)
        with torch.autocast(device.type, enabled=False):
            if device.type == "cpu":
                engine = Engine(checkpoint.synthesizer)
            else:
                engine = checked_engine(checkpoint.synthesizer, checkpoint.style_codes, device)
        return cls(engine, checkpoint.style_codes, checkpoint.sha256)

    def synthesize(
        self, masks: Images, styles: Images | None = None, seed: int = 0
    ) -> list[np.ndarray]:
        """For each of N masks, a uint8 array [M, H, W] of that mask in each of M styles.

        Give a folder, one image, a stack [N, H, W], or a list of paths, PIL images, arrays or
        tensors. Without `styles`, the checkpoint's own are used.
        """
        job = self._read(masks, styles, seed, None)
        rows = [np.empty((len(job.styles), *shape), np.uint8) for shape in job.masks.shapes]
        for mask, style, image in self._blots(job):
            rows[mask][style] = image
        return rows

    def stream(
        self,
        masks: Images,
        styles: Images | None = None,
        seed: int = 0,
        count: int | None = None,
        paired: bool = False,
    ) -> Iterator[Blot]:
        """As `synthesize`, an image at a time: (mask's position, style's position, uint8 [H, W]).

        `count` draws that many distinct pairs evenly. With `paired`, each mask meets only the style
        at its own position. Images come in the engine's order.
        """
        return self._blots(self._read(masks, styles, seed, count, paired))

    def renderer(self, job: Job, processes: Processes) -> Renderer:
        return Renderer(self.engine, self._codes, job, processes)

    @cached_property
    def style_encoder(self) -> StyleEncoder:
        return StyleEncoder(self.engine.config).to(self.engine.device)

    def _read(
        self,
        masks: Images,
        styles: Images | None,
        seed: int,
        count: int | None,
        paired: bool = False,
    ) -> Job:
        seed, mask_list = operator.index(seed), listed("masks", masks)
        style_list = [] if styles is None else listed("styles", styles)
        sizes = len(mask_list), len(style_list or self.style_codes)
        pairs = (
            side_by_side(*sizes, count)
            if paired
            else draw_pairs(*sizes, count_pairs(*sizes, count), seed)
        )
        return Job(
            Shelf(read_masks(mask_list, self.engine.config)),
            Shelf(read_styles(style_list) if style_list else self.style_codes.numpy()),
            pairs,
            seed,
        )

    def _blots(self, job: Job) -> Iterator[Blot]:
        renderer = self.renderer(job, Processes())
        return chain.from_iterable(renderer.render(renderer.turns))

    def _codes(self, strips: Sequence[np.ndarray]) -> Tensor:
        if len(strips) >= _MANY_STRIPS:
            self.engine.release_buffers()  # CLIP and the decoder then share one peak
        with torch.autocast(self.engine.device.type, enabled=False):
            return torch.cat(list(self.style_encoder.encode_strips(strips)))
