"""Picks the fastest engine on a device that still gives the CPU's images."""

import copy
import warnings

import numpy as np
import torch
from torch import Tensor

from ganblot_fast.data.layouts import draw_layouts
from ganblot_fast.model.band_maps import band_strengths, soften
from ganblot_fast.model.graphs import CALLS_BEFORE_CAPTURE
from ganblot_fast.model.synthesizer import Synthesizer
from ganblot_fast.ops.dispatch import backend
from ganblot_fast.ops.self_check import describe
from ganblot_fast.synthesis.engine import Engine
from ganblot_fast.synthesis.keys import pair_keys

_PROBES = CALLS_BEFORE_CAPTURE + 1  # enough for the last one to replay a CUDA graph
_MASKS = 2  # in each


def checked_engine(synthesizer: Synthesizer, codes: Tensor, device: torch.device) -> Engine:
    """fp16 on `device`, or fp32 if these weights need it, or else the CPU with a warning."""
    with backend("auto"):  # a GPU backend that the caller has forced would refuse the CPU
        exact = Engine(synthesizer)
        expected = _probe(exact, codes)
    fault = "its images are over one grey level from the CPU's"
    try:
        moved = copy.deepcopy(synthesizer).to(device)
        for dtype in (torch.float16, torch.float32):
            engine = Engine(moved, dtype)
            if (_probe(engine, codes) - expected).abs().max() <= 1:
                return engine
    except RuntimeError as error:  # such as a card that is full, or too old for this torch
        fault = describe(error)
    warnings.warn(f"using the CPU and not {device}, because {fault}", stacklevel=3)
    return exact


def _probe(engine: Engine, codes: Tensor) -> Tensor:
    codes = codes.repeat(_MASKS, 1)
    styles, names = engine.encode_styles(codes), list(map(str, range(len(codes))))
    layouts, rng = draw_layouts(_PROBES * _MASKS, 64, 64), np.random.default_rng(0)
    strengths = np.stack([band_strengths(mask, rng)[None] for mask in layouts])
    masks = soften(torch.tensor(strengths, device=engine.device))
    images = [
        engine.render(batch, styles, pair_keys(seed, "", names))
        for seed, batch in enumerate(masks[:, 0].split(_MASKS))
    ]
    return torch.stack(images).cpu().int()
