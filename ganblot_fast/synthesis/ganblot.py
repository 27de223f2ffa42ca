"""The Python front end: images in, images out."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ganblot_fast.data.decoding import describe
from ganblot_fast.data.images import ImageSource, find_images, read_all, read_mask
from ganblot_fast.data.strips import read_style
from ganblot_fast.errors import InputError
from ganblot_fast.model.checkpoint import load_checkpoint
from ganblot_fast.model.devices import choose_device
from ganblot_fast.model.style_encoder import StyleEncoder
from ganblot_fast.ops.noise import MAX_SIDE
from ganblot_fast.synthesis.engine import Engine
from ganblot_fast.synthesis.keys import content_hash, pair_keys
from ganblot_fast.synthesis.launches import to_arrays
from ganblot_fast.synthesis.precision import checked_engine

Images = ImageSource | Iterable[ImageSource]

_MAX_FEATURES = 1 << 29  # values in the finest layer: 2 GiB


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
        mask_pixels = self.read_masks(_listed("masks", masks))
        strips = None if styles is None else read_all(read_style, _listed("styles", styles))
        return list(self.render(mask_pixels, strips, seed))

    def read_masks(self, sources: Sequence[ImageSource]) -> list[np.ndarray]:
        """Decode masks, and refuse those too large for this model."""
        config = self.engine.config
        most = _MAX_FEATURES // config.widths[-1]

        def read(source: ImageSource) -> np.ndarray:
            mask = read_mask(source)
            height, width = (side + -side % config.stride for side in mask.shape)
            if height * width > most or max(height, width) > MAX_SIDE:
                raise InputError(
                    f"{describe(source)}: a mask of {mask.shape[1]}×{mask.shape[0]} is over this "
                    f"model's limit of {most:,} pixels and {MAX_SIDE:,} a side"
                )
            return mask

        return read_all(read, sources)

    def style_hashes(self, strips: Sequence[np.ndarray] | None) -> list[str]:
        styles = self.style_codes.numpy() if strips is None else strips
        return [content_hash(style) for style in styles]

    def render(
        self, masks: Iterable[np.ndarray], strips: Sequence[np.ndarray] | None, seed: int
    ) -> Iterator[np.ndarray]:
        """`synthesize` on decoded masks and style strips, a mask at a time."""
        seed, hashes = operator.index(seed), self.style_hashes(strips)
        # The caller's autocast would change the images.
        fp32 = torch.autocast(self.engine.device.type, enabled=False)
        with fp32:
            styles = self.engine.encode_styles(
                self.style_codes if strips is None else self._codes(strips)
            )

        def launch(mask: np.ndarray) -> Tensor:
            keys = pair_keys(seed, content_hash(mask), hashes)
            with fp32:
                return self.engine.render(torch.tensor(mask), styles, keys)

        return to_arrays(map(launch, masks))

    @cached_property
    def style_encoder(self) -> StyleEncoder:
        return StyleEncoder(self.engine.config).to(self.engine.device)

    def _codes(self, strips: Sequence[np.ndarray]) -> Tensor:
        self.engine.release_buffers()  # CLIP and the decoder then share one peak
        return torch.cat(list(self.style_encoder.encode_strips(strips)))


def _listed(name: str, images: Any) -> list[ImageSource]:
    if isinstance(images, str | Path):
        return list(find_images(images))
    if isinstance(images, np.ndarray | Tensor):
        has_channels_last = images.ndim == 3 and images.shape[2] <= 4
        if images.ndim <= 2 or has_channels_last:
            return [images]
    if isinstance(images, Image.Image):
        return [images]
    if not isinstance(images, Iterable):
        raise TypeError(f"{name} must be images or paths, not {type(images).__name__}")
    if sources := list(images):
        return sources
    raise InputError(f"{name} is empty")
