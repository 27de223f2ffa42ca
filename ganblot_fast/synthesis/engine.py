"""The frozen synthesizer: it encodes each mask and style once, and only decodes per pair."""

import copy
from typing import NamedTuple, cast

import torch
from torch import Tensor

from ganblot_fast.model.layers import Conv, StyledConv, ToGrey, pad_to_multiple
from ganblot_fast.model.pixels import to_grey
from ganblot_fast.model.synthesizer import Synthesizer
from ganblot_fast.ops.frozen import FrozenConv, Result, Workspace
from ganblot_fast.ops.modulated_conv2d import demodulation
from ganblot_fast.synthesis.keys import layer_noise

# Features held at one level. Coarse levels then take many pairs at once, which spreads the cost of
# their large weights, and fine levels take few, which keeps them in the cache.
_BYTES_PER_THREAD = 4 << 20
_BYTES_ON_GPU = 512 << 20


class Styles(NamedTuple):
    """All that M styles contribute, as [M, channels] for each layer or level."""

    inputs: list[Tensor]
    outputs: list[Tensor]
    projections: list[Tensor]


class _Layer:
    def __init__(self, conv: StyledConv, memory: Workspace) -> None:
        weight = conv.scaled_weight()
        self.affine = copy.deepcopy(conv.affine)
        self.energy = torch.linalg.vector_norm(weight, dim=(2, 3)).square_()
        self.noise_strength = float(conv.noise_strength)
        self.conv = FrozenConv(weight, conv.bias, conv.blur.taps if conv.up > 1 else None, memory)


class Engine:
    """Holds its own copy of the weights. Several threads may use it at once."""

    @torch.no_grad()
    def __init__(self, synthesizer: Synthesizer) -> None:
        self.config = synthesizer.config
        self.device = synthesizer.mapping.code_mean.device
        memory = Workspace()
        self._mapping = copy.deepcopy(synthesizer.mapping)
        self._to_greys = cast(list[ToGrey], copy.deepcopy(list(synthesizer.to_greys)))
        self._upsample = copy.deepcopy(synthesizer.upsample)
        self._downsample = copy.deepcopy(synthesizer.mask_encoder.downsample)
        self._encoder = [
            FrozenConv(conv.scaled_weight(), conv.bias, None, memory)
            for conv in cast(list[Conv], synthesizer.mask_encoder.convs)
        ]
        self._layers = [_Layer(conv, memory) for conv in synthesizer.layers()]

    @torch.inference_mode()
    def encode_styles(self, codes: Tensor) -> Styles:
        latents = self._mapping(codes.to(self.device))
        inputs = [layer.affine(latents) for layer in self._layers]
        outputs = [
            demodulation(s, layer.energy) for s, layer in zip(inputs, self._layers, strict=True)
        ]
        return Styles(inputs, outputs, [to_grey.projection(latents) for to_grey in self._to_greys])

    @torch.inference_mode()
    def render(self, mask: Tensor, styles: Styles, keys: Tensor, quantise: bool = True) -> Tensor:
        """One mask [H, W] in each style, with noise `keys` [M, 2]: [M, H, W] grey levels."""
        height, width = mask.shape
        features = self._encode_mask(mask)
        keys = keys.to(self.device)
        dtype = torch.uint8 if quantise else torch.float32
        images = torch.empty(len(keys), height, width, dtype=dtype, device=self.device)
        budget = _BYTES_PER_THREAD * torch.get_num_threads() if images.is_cpu else _BYTES_ON_GPU

        def apply(layer: int, pairs: slice, x: Tensor, buffer: object, **extras: Tensor) -> Result:
            noise = layer_noise(keys[pairs], layer, *features[(layer + 1) // 2].shape[2:])
            noise *= self._layers[layer].noise_strength
            modulation = styles.inputs[layer][pairs], styles.outputs[layer][pairs]
            return self._layers[layer].conv(x, buffer, *modulation, noise, **extras)

        def decode(level: int, first: int, coarse: Tensor, coarse_image: Tensor | None) -> None:
            """Take the pairs from `first` on through this level and all finer ones."""
            is_last = level + 1 == len(features)
            for start, stop in _even_ranges(len(coarse), budget // features[level].nbytes):
                pairs, x = slice(first + start, first + stop), coarse[start:stop]
                if level > 0:
                    residual = features[level].expand(len(x), -1, -1, -1)
                    x = apply(2 * level - 1, pairs, x, "upsampled", residual=residual).features
                projection = styles.projections[level][pairs]
                buffer = None if is_last else ("decoder", level)
                x, image = apply(2 * level, pairs, x, buffer, projection=projection)
                image += self._to_greys[level].bias
                if coarse_image is not None:
                    image += self._upsample(coarse_image[start:stop])
                if is_last:
                    image = image[:, 0, :height, :width]
                    images[pairs] = to_grey(image) if quantise else image
                else:
                    decode(level + 1, pairs.start, x, image)

        decode(0, 0, features[0].expand(len(keys), -1, -1, -1), None)
        return images

    def _encode_mask(self, mask: Tensor) -> list[Tensor]:
        x = pad_to_multiple(mask.to(self.device, torch.float32), self.config.stride)[None, None]
        features: list[Tensor] = []
        for level, conv in enumerate(self._encoder):
            x = conv(self._downsample(x) if level else x, ("encoder", level)).features
            features.insert(0, x)
        return features


def _even_ranges(count: int, most: int) -> list[tuple[int, int]]:
    parts = -(-count // max(most, 1))
    return [(count * part // parts, count * (part + 1) // parts) for part in range(parts)]
