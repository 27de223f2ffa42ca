import copy
from dataclasses import replace

import open_clip
import pytest
import torch

from ganblot_fast.errors import InputError
from ganblot_fast.model.config import PRESETS
from ganblot_fast.model.style_encoder import StyleEncoder

CONFIG = PRESETS["small"]


def test_codes_and_gradients_are_those_of_open_clip_s_own_model(style_encoder):
    clip = open_clip.create_model(CONFIG.clip_model, pretrained=CONFIG.clip_weights)
    reference = copy.copy(style_encoder)
    reference._modules = {"visual": clip.visual.eval().requires_grad_(False)}
    image = torch.rand(1, 1, 40, 90, generator=torch.Generator().manual_seed(0)).requires_grad_()
    ours, theirs = style_encoder(image), reference(image)
    gradients = [torch.autograd.grad(code.square().sum(), image)[0] for code in (ours, theirs)]
    for result, expected in ((ours, theirs), (style_encoder(image.detach()), theirs), gradients):
        assert (result - expected).norm() < 1e-4 * expected.norm()
    settings = open_clip.get_model_preprocess_cfg(clip)
    assert style_encoder.mean.flatten().tolist() == pytest.approx(settings["mean"])
    assert style_encoder.deviation.flatten().tolist() == pytest.approx(settings["std"])


def test_unknown_weights_are_named():
    with pytest.raises(InputError, match="has no weights 'mine'"):
        StyleEncoder(replace(CONFIG, clip_weights="mine"))
