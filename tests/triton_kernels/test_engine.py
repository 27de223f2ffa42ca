"""The engine as `auto` runs it on a card that has only Triton: checked kernels, in fp16."""

import pytest
import torch
from workload import random_synthesizer

from ganblot_fast import backend
from ganblot_fast.model.config import Config
from ganblot_fast.ops import dispatch, gpu_auto, gpu_backends
from ganblot_fast.synthesis.engine import Engine
from ganblot_fast.synthesis.keys import pair_keys

pytest.importorskip("triton")


def load(name):
    return "it was not built" if name == "cuda" else gpu_backends.load(name)


@pytest.mark.filterwarnings("error")  # a kernel that is replaced gives a warning
def test_images_are_within_a_grey_level_of_fp32(monkeypatch):
    device = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
    synthesizer = random_synthesizer(Config("tiny", (32, 16, 5), 16, (), ()))
    mask, codes, keys = (
        (torch.rand(7, 10) > 0.5).float(),
        torch.randn(2, 512),
        pair_keys(0, "", "ab"),
    )

    def render(engine):
        return engine.render(mask, engine.encode_styles(codes), keys).cpu().int()

    with backend("reference"):
        expected = render(Engine(synthesizer))
    chooser = gpu_auto.Chooser(device, {}, load)
    monkeypatch.setattr(dispatch, "select", lambda x: chooser)
    images = render(Engine(synthesizer.to(device), torch.float16))
    assert expected.float().std() > 5 and (images - expected).abs().max() <= 1
    assert {check[:2] for check in chooser._passed} == {
        ("triton-cudnn", "convolve"),
        *(("triton", name) for name in ("bias_act", "upfirdn2d", "keyed_noise")),
    }
