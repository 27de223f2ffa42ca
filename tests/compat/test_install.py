import pickle
import sys
from importlib import import_module

import pytest
import torch

from ganblot_fast import compat

BUILDS = "raise RuntimeError('this would start a compiler')"


def test_networks_import_without_pkg_resources(write, monkeypatch):
    monkeypatch.setitem(sys.modules, "pkg_resources", None)
    write("torch_utils/__init__.py")
    write("torch_utils/misc.py", "OWN = True")
    write("torch_utils/ops/extra.py", "from . import conv2d_gradfix")
    for name in ("conv2d_gradfix", "grid_sample_gradfix", "conv2d_resample"):
        write(f"torch_utils/ops/{name}.py", "import pkg_resources")
    compat.install("nvlabs")
    assert import_module("nvlabs_style").Generator()(torch.randn(1, 8)).shape == (1, 3, 16, 16)
    assert import_module("torch_utils.misc").OWN
    assert not import_module("torch_utils.ops.extra").conv2d_gradfix.enabled
    assert not import_module("torch_utils.ops.grid_sample_gradfix").enabled


def test_a_vendored_copy_is_covered_and_keeps_its_additions(write):
    write("models/gan/op/__init__.py", "from .fused_act import fused_leaky_relu\nADDED = 3")
    write("models/gan/op/fused_act.py", BUILDS)
    write("models/relay/op/__init__.py", "UNRELATED = True")
    unrelated = import_module("models.relay.op")
    compat.install("rosinality")
    op = import_module("models.gan.op")
    assert op.FusedLeakyReLU is import_module("models.gan.op.fused_act").FusedLeakyReLU
    assert op.upfirdn2d is import_module("models.gan.op.upfirdn2d").upfirdn2d
    assert op.ADDED == 3
    assert not hasattr(op, "MISSING")
    del sys.modules["models.relay.op"]
    assert vars(import_module("models.relay.op")).keys() == vars(unrelated).keys()


@pytest.mark.parametrize(
    ("family", "name"),
    [
        ("nvlabs", "torch_utils.ops"),
        ("rosinality", "models.stylegan2.op"),
        ("basicsr", "basicsr.ops.fused_act"),
    ],
)
def test_a_late_call_says_so(write, family, name):
    write(f"{name.replace('.', '/')}/__init__.py")
    import_module(name)
    with pytest.raises(RuntimeError, match=f"too late: call it before {name} is imported"):
        compat.install(family)


def test_a_second_call_changes_nothing(load):
    load("op")
    finders = list(sys.meta_path)
    compat.install("rosinality")
    assert sys.meta_path == finders


def test_an_unknown_name_is_refused():
    with pytest.raises(ValueError, match="one of nvlabs, rosinality, basicsr, not 'nvidia'"):
        compat.install("nvidia")


def test_a_pickled_activation_loads_as_the_other_projects_class(write):
    write("op/fused_act.py", "import torch\nclass FusedLeakyReLU(torch.nn.Module): OWN = True")
    compat.install("rosinality")
    data = pickle.dumps(import_module("op").FusedLeakyReLU(3, negative_slope=0.5))
    del sys.meta_path[0], sys.modules["op"], sys.modules["op.fused_act"]
    loaded = pickle.loads(data)
    assert loaded.OWN and loaded.negative_slope == 0.5 and list(loaded.state_dict()) == ["bias"]
