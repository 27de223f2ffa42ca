"""The sample sheet that shows how a run is doing."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ganblot_fast.data.layouts import draw_layouts
from ganblot_fast.data.sheet import grid_sheet
from ganblot_fast.model.pixels import to_grey
from ganblot_fast.model.synthesizer import Synthesizer
from ganblot_fast.ops.dispatch import backend

_HEIGHT, _WIDTH = 64, 256


@torch.no_grad()
def sample_sheet(
    synthesizer: Synthesizer, styles: Sequence[np.ndarray], codes: Tensor
) -> Image.Image:
    """Styles down the side and masks along the top, with the same noise every time."""
    layouts = [*draw_layouts(3, _HEIGHT, _WIDTH), np.zeros((_HEIGHT, _WIDTH), bool)]
    masks = torch.tensor(np.stack(layouts))[:, None].float()
    rows: list[Sequence[np.ndarray | None]] = [[None, *layouts]]
    # It is drawn on the CPU, which a GPU backend that the caller has forced would refuse.
    with backend("auto"), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)  # `torch.manual_seed` would reset a GPU's too
        for style, code in zip(styles, codes, strict=True):
            images = to_grey(synthesizer(masks, code.expand(len(masks), -1)))
            rows.append([style, *images[:, 0].numpy()])
    return grid_sheet(rows, max_cell=(_WIDTH, _HEIGHT))
