"""The synthesizer that a run starts from."""

import torch
from torch import Tensor

from ganblot_fast.model.config import Config
from ganblot_fast.model.synthesizer import Synthesizer

_NOISE_STRENGTH = 0.1


@torch.no_grad()
def new_synthesizer(config: Config, codes: Tensor) -> Synthesizer:
    """Random weights, and the mean and deviation of the corpus's `codes`."""
    synthesizer = Synthesizer(config)
    synthesizer.mapping.code_mean.copy_(codes.mean(0))
    synthesizer.mapping.code_deviation.copy_(codes.std(0).clamp(min=1e-3))
    for name, weight in synthesizer.named_parameters():
        if name.endswith("noise_strength"):
            # At zero its gradient has no steady sign, since noise is symmetric.
            weight.fill_(_NOISE_STRENGTH)
        elif name.endswith("affine.weight"):
            weight.mul_(0.3)
        elif name.startswith("to_greys") and name.endswith("weight"):
            # A flat grey start: real blots are far smoother than a random network's output.
            weight.zero_()
    return synthesizer
