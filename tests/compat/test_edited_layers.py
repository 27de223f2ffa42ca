"""A layer that does not compute what the fused one would is left alone, and named."""

from pathlib import Path

import pytest
import torch
from oracles import assert_close

from ganblot_fast import compat

NETWORKS = Path(__file__).parent / "networks"
LIMIT = "        limit = "
OTHER = "it computes something else"


def edited(load, write, family, old, new):
    source = (NETWORKS / f"{family}_style.py").read_text()
    assert source.count(old) == 1
    write("models/edited.py", f"DEBUG = False\n{source.replace(old, new)}")
    return load("models.edited").Generator()


def before_activation(line):
    return LIMIT, f"        {line}\n{LIMIT}"


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("self.up == 1", "True", OTHER),
        (" + 1e-8", "", OTHER),
        ("+ 1e-8", "+ 1e-6", "uses 1e-06"),
        ("y = y + field", "y = y + field.abs()", OTHER),
        ("self.affine(w),", "self.affine(w).detach(),", OTHER),
        ("gain=1):", "gain=1, mask=None):", "takes mask"),
        (*before_activation("y = y if fused_modconv else -y"), OTHER),
        (*before_activation("y = y + x if x.shape == y.shape else y"), OTHER),
        (*before_activation("y = -y if self.resolution > 4 else y"), OTHER),
        (*before_activation("y = -y if len(y) == 1 else y"), OTHER),
        (*before_activation("y = -y if len(y) > 32 else y"), "uses 32"),
        (*before_activation("y = y if self.training else -y"), "uses training"),
        (*before_activation("y = -y if getattr(self, 'negate', 0) else y"), "uses getattr"),
        (*before_activation("y = -y if y.is_cuda else y"), "uses is_cuda"),
        (*before_activation("y = -y if DEBUG else y"), "uses the variable DEBUG"),
        (*before_activation("self.bias_input = y"), "uses an assignment to bias_input"),
        (*before_activation("torch.rand(1)"), OTHER),
        (*before_activation("assert len(y) == 2"), "raised AssertionError"),
    ],
)
def test_an_edited_layer_is_left_alone(load, write, old, new, reason):
    net = edited(load, write, "nvlabs", old, new)
    classes = [type(layer) for layer in net.blocks[0].children()]
    w = torch.randn(2, 8)
    expected = net(w, noise_mode="const")
    with pytest.warns(
        UserWarning, match=rf"left .*blocks\.1\.conv[01][^(]*\([^(]*{reason}"
    ) as told:
        compat.accelerate(net)
    assert len(told) == 1
    for (name, layer), own in zip(net.blocks[0].named_children(), classes, strict=True):
        assert (type(layer) is own) == (f"blocks.0.{name}" in str(told[0].message))
    assert_close(net(w, noise_mode="const"), expected, 1e-4)


def test_the_convolution_inside_an_edited_layer_is_still_fused(load, write):
    net = edited(load, write, "rosinality", "+ image", "+ image.view(-1).tanh().view_as(image)")
    own, w = type(net.convs[0].conv), torch.randn(2, 8)
    torch.manual_seed(1)
    expected = net(w)
    with pytest.warns(UserWarning, match=r"alone: convs\.0, convs\.1, convs\.2, convs\.3 \(it"):
        compat.accelerate(net)
    assert type(net.convs[0].conv) is not own
    torch.manual_seed(1)
    assert_close(net(w), expected, 1e-4)


def test_a_changed_default_is_kept(load, write):
    net = edited(load, write, "nvlabs", 'noise_mode="random"', 'noise_mode="none"')
    own, w = type(net.blocks[0].conv0), torch.randn(2, 8)
    expected = net(w)
    assert_close(compat.accelerate(net)(w), expected, 1e-4)
    assert type(net.blocks[0].conv0) is not own


def test_a_forward_set_on_the_instance_is_left_alone(load):
    layer = load("nvlabs_style").ToRGBLayer(4)
    layer.forward = lambda x, w: x
    with pytest.warns(UserWarning, match=r"ToRGBLayer \(its forward was replaced\)"):
        compat.accelerate(layer)
