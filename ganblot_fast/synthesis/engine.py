"""The frozen synthesizer: it encodes each mask and style once, and only decodes per pair."""

import weakref
from functools import partial
from itertools import chain
from typing import NamedTuple, cast

import torch
from torch import Tensor

from ganblot_fast.model.layers import Conv, ToGrey, pad_to_multiple
from ganblot_fast.model.pixels import to_grey
from ganblot_fast.model.synthesizer import Synthesizer
from ganblot_fast.ops import dispatch
from ganblot_fast.ops.frozen import FrozenConv, FrozenResampler, Result, Workspace
from ganblot_fast.synthesis.keys import layer_noise
from ganblot_fast.synthesis.launches import Replayed
from ganblot_fast.synthesis.modulation import Modulation, Styles

# Features held at one level, unless its weights are larger. Coarse levels then take many pairs at
# once, which spreads the cost of their weights, and fine levels take few, which stay in the cache.
_BYTES_PER_THREAD = 4 << 20
_BYTES_ON_GPU = 512 << 20


class _Row(NamedTuple):
    """One mask in every style."""

    features: list[Tensor]
    styles: Styles
    keys: Tensor
    images: Tensor


class Engine:
    """Holds its own copy of the weights. Several threads may use it at once.

    Features and weights have the given `dtype`. Styles, noise and the image are always fp32.
    """

    @torch.no_grad()
    def __init__(self, synthesizer: Synthesizer, dtype: torch.dtype = torch.float32) -> None:
        self.config, self.dtype = synthesizer.config, dtype
        self.device = synthesizer.mapping.code_mean.device
        memory = self._memory = Workspace()
        self._modulation = Modulation(synthesizer)
        self._resampler = FrozenResampler(synthesizer.upsample.taps)
        self._encoder = [
            FrozenConv(conv.scaled_weight().to(dtype), conv.bias, None, memory)
            for conv in cast(list[Conv], synthesizer.mask_encoder.convs)
        ]
        self._layers = [
            FrozenConv(
                conv.scaled_weight().to(dtype),
                conv.bias,
                conv.blur.taps if conv.up > 1 else None,
                memory,
            )
            for conv in synthesizer.layers()
        ]
        self._noise_strengths = [float(conv.noise_strength) for conv in synthesizer.layers()]
        self._grey_biases = [grey.bias.clone() for grey in cast(list[ToGrey], synthesizer.to_greys)]
        # With no reference cycle, dropping the engine frees its graph's memory at once.
        render = partial(Engine._render_flat, weakref.proxy(self))
        self._replayed = Replayed(render) if self.device.type == "cuda" else None

    def release_buffers(self) -> None:
        """Give back this thread's working memory, which is otherwise kept for the next mask."""
        self._memory.clear()

    @torch.inference_mode()
    def encode_styles(self, codes: Tensor) -> Styles:
        styles = self._modulation(codes)
        if self.dtype == torch.float16:  # scaled features must not overflow
            for inputs, outputs in zip(styles.inputs, styles.outputs, strict=True):
                peak = inputs.abs().amax(1, keepdim=True).clamp_(min=1e-12)
                inputs /= peak
                outputs *= peak
        return styles

    @torch.inference_mode()
    def render(self, mask: Tensor, styles: Styles, keys: Tensor, quantise: bool = True) -> Tensor:
        """One mask [H, W] in each style, with noise `keys` [M, 2]: [M, H, W] grey levels."""
        height, width = mask.shape
        mask, keys = (x.to(self.device, non_blocking=True) for x in (mask, keys))
        mask = pad_to_multiple(mask.to(self.dtype), self.config.stride).contiguous()
        if self._replayed and quantise:
            with torch.cuda.device_of(mask):
                images = self._replayed(dispatch.select(mask), mask, keys, *chain(*styles))
        else:
            images = self._render(mask, styles, keys, quantise)
        return images[:, :height, :width].contiguous()

    def _render_flat(self, mask: Tensor, keys: Tensor, *rows: Tensor) -> Tensor:
        layers = len(self._layers)
        styles = Styles(*map(list, (rows[:layers], rows[layers : 2 * layers], rows[2 * layers :])))
        return self._render(mask, styles, keys, quantise=True)

    def _render(self, mask: Tensor, styles: Styles, keys: Tensor, quantise: bool) -> Tensor:
        features = self._encode_mask(mask)
        dtype = torch.uint8 if quantise else torch.float32
        row = _Row(features, styles, keys, mask.new_empty(len(keys), *mask.shape, dtype=dtype))
        self._decode(row, 0, 0, features[0].expand(len(keys), -1, -1, -1), None)
        return row.images

    def _decode(
        self, row: _Row, level: int, first: int, coarse: Tensor, coarse_image: Tensor | None
    ) -> None:
        """Take the pairs from `first` on through this level and all finer ones."""
        features, is_last = row.features[level], level + 1 == len(row.features)
        budget = _BYTES_PER_THREAD * torch.get_num_threads() if coarse.is_cpu else _BYTES_ON_GPU
        budget = max(budget, 2 * self._layers[2 * level].weight.nbytes)

        def apply(layer: int, pairs: slice, x: Tensor, buffer: object, **extras: Tensor) -> Result:
            noise = layer_noise(row.keys[pairs], layer, *features.shape[2:])
            noise *= self._noise_strengths[layer]
            modulation = row.styles.inputs[layer][pairs], row.styles.outputs[layer][pairs]
            return self._layers[layer](x, buffer, *modulation, noise, **extras)

        for start, stop in _even_ranges(len(coarse), budget // features.nbytes):
            pairs, x = slice(first + start, first + stop), coarse[start:stop]
            if level > 0:
                residual = features.expand(stop - start, -1, -1, -1)
                x = apply(2 * level - 1, pairs, x, "upsampled", residual=residual).features
            projection = row.styles.projections[level][pairs]
            buffer = None if is_last else ("decoder", level)
            x, image = apply(2 * level, pairs, x, buffer, projection=projection)
            image += self._grey_biases[level]
            if coarse_image is not None:
                image += self._resampler.up(coarse_image[start:stop])
            if not is_last:
                self._decode(row, level + 1, pairs.start, x, image)
            elif row.images.is_floating_point():
                row.images[pairs] = image[:, 0]
            else:
                row.images[pairs] = to_grey(image[:, 0])

    def _encode_mask(self, mask: Tensor) -> list[Tensor]:
        x = mask[None, None]
        features: list[Tensor] = []
        for level, conv in enumerate(self._encoder):
            x = conv(self._resampler.down(x) if level else x, ("encoder", level)).features
            features.insert(0, x)
        return features


def _even_ranges(count: int, most: int) -> list[tuple[int, int]]:
    parts = -(-count // max(most, 1))
    return [(count * part // parts, count * (part + 1) // parts) for part in range(parts)]
