"""All that a style contributes to the decoder, which is computed once per style."""

import copy
from typing import NamedTuple, cast

import torch
from torch import Tensor

from ganblot_fast.model.layers import ToGrey
from ganblot_fast.model.synthesizer import Synthesizer
from ganblot_fast.ops import dispatch
from ganblot_fast.ops.conv_layer import demodulation
from ganblot_fast.ops.cpu_steps import filter_energy


class Styles(NamedTuple):
    """[M, channels] for each layer or level."""

    inputs: list[Tensor]
    outputs: list[Tensor]
    projections: list[Tensor]

    def rows(self, start: int, stop: int) -> "Styles":
        return Styles(*([table[start:stop] for table in tables] for tables in self))


class Modulation:
    """A frozen copy of the mapping network, with every affine layer in one matrix."""

    @torch.no_grad()
    def __init__(self, synthesizer: Synthesizer) -> None:
        convs, greys = synthesizer.layers(), cast(list[ToGrey], list(synthesizer.to_greys))
        affines = [conv.affine for conv in convs] + [grey.affine for grey in greys]
        self._mapping = copy.deepcopy(synthesizer.mapping)
        self._sizes = [len(affine.bias) for affine in affines]
        gains = torch.cat(
            [torch.ones_like(conv.affine.bias) for conv in convs]
            + [grey.scaled_weight()[0] for grey in greys]
        )
        self._weight = torch.cat([affine.scaled_weight() for affine in affines]) * gains[:, None]
        self._bias = torch.cat([affine.bias for affine in affines]) * gains
        weights = (conv.scaled_weight() for conv in convs)
        self._energies = [filter_energy(dispatch.select(weight), weight) for weight in weights]

    @torch.inference_mode()
    def __call__(self, codes: Tensor) -> Styles:
        latents = self._mapping(codes.to(self._bias.device))
        table = torch.addmm(self._bias, latents, self._weight.T)
        rows = [part.contiguous() for part in table.split(self._sizes, dim=1)]
        layers = len(self._energies)
        return Styles(rows[:layers], list(map(demodulation, rows, self._energies)), rows[layers:])
