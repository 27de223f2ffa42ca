"""How `auto` chooses on a GPU, shown on a CPU with stand-in kernels, some of them broken."""

import json
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from oracles import assert_close, derivatives

from ganblot_fast import backend, ops
from ganblot_fast.cli.doctor import doctor
from ganblot_fast.ops import dispatch, gpu_auto, gpu_backends, gpu_table, reference_backend
from ganblot_fast.ops.gpu_table import Case
from ganblot_fast.ops.primitives import Ramp
from ganblot_fast.ops.samples import Samples
from ganblot_fast.ops.self_check import PRIMITIVES, small_cases

pytestmark = pytest.mark.filterwarnings("error")

CPU = torch.device("cpu")
CARD = "NVIDIA Made-up 80GB"
CASE = Case("bias_act", torch.float32, torch.contiguous_format)
X = torch.tensor([[-1.0, 2.0]])


def working():
    """A backend that records its calls."""
    return mock.Mock(wraps=reference_backend)


def spoiled(primitive, spoil):
    kernels, right = working(), getattr(reference_backend, primitive)
    getattr(kernels, primitive).side_effect = lambda *arguments: spoil(right(*arguments))
    return kernels


def choose(measured=None, **backends):
    backends = {name.replace("_", "-"): kernels for name, kernels in backends.items()}
    backends["reference"] = reference_backend
    return gpu_auto.Chooser(CPU, measured or {}, lambda name: backends.get(name, "it is missing"))


def relu(chooser, x=X):
    return chooser.bias_act(x, None, 0, Ramp(0.0)).tolist()


def does_not_compile(_):
    raise RuntimeError("ptxas fatal")


def misses_the_last_element(y):
    y[(-1,) * y.ndim] = torch.nan
    return y


@pytest.fixture(autouse=True)
def tables_in_a_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GANBLOT_GPU_TABLES", str(tmp_path))


@pytest.mark.parametrize("primitive", PRIMITIVES)
@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda y: y * 1.0001, "its error is 1.0e-04"),
        (misses_the_last_element, "its error is nan"),
        (lambda y: y[:1], "wrong shape"),
        (lambda y: y.half(), "wrong shape, dtype"),
        (lambda y: y.mT.contiguous().mT, "or layout"),
        (does_not_compile, "RuntimeError: ptxas fatal"),
    ],
)
def test_a_broken_kernel_is_reported_once_and_replaced(primitive, spoil, reason):
    broken = spoiled(primitive, spoil)
    chooser = choose(cuda=broken)
    arguments = small_cases(primitive, Samples(CPU, torch.float32, torch.contiguous_format))[-1]
    with pytest.warns(UserWarning, match=f"cuda {primitive} .*{reason}") as warnings:
        results = [getattr(chooser, primitive)(*arguments) for _ in range(3)]
    assert len(warnings) == 1 and getattr(broken, primitive).call_count == 1
    assert all(torch.equal(y, getattr(reference_backend, primitive)(*arguments)) for y in results)


def test_only_the_broken_op_moves_to_the_next_backend():
    chooser = choose(cuda=spoiled("bias_act", torch.neg), triton=working())
    with pytest.warns(UserWarning):
        name, reason = chooser.explain(CASE)
    assert name == "triton" and "not cuda, because its error is 2.0e+00" in reason
    assert chooser.explain(CASE._replace(primitive="upfirdn2d"))[0] == "cuda"


def test_each_dtype_and_layout_is_checked_once_and_leaves_no_trace():
    kernels = working()
    chooser, state = choose(cuda=kernels), torch.get_rng_state()
    image = torch.ones(1, 2, 3, 3)
    for x in image, image.half(), image.to(memory_format=torch.channels_last):
        for calls in (3, 1):
            kernels.reset_mock()
            with torch.autocast("cpu"), torch.device("meta"):
                relu(chooser, x)
            assert kernels.bias_act.call_count == calls
    assert torch.equal(state, torch.get_rng_state())


def test_a_kernel_that_compiles_only_for_the_check_is_replaced_later():
    kernels = spoiled("bias_act", lambda y: y if y.ndim == 4 else does_not_compile(y))
    chooser = choose(cuda=kernels)
    with pytest.warns(UserWarning, match="ptxas fatal"):
        assert relu(chooser) == [[0, 2]]
    assert chooser.explain(CASE)[0] == "reference"


def test_a_fault_that_every_kernel_shares_is_reported_once():
    kernels = working()
    kernels.bias_act.side_effect = kernels.upfirdn2d.side_effect = RuntimeError("no C compiler")
    chooser = choose(triton=kernels)
    with pytest.warns(UserWarning) as warnings:
        names = [chooser.explain(CASE._replace(primitive=p))[0] for p in ("bias_act", "upfirdn2d")]
    assert names == ["reference"] * 2 and len(warnings) == 1


def test_bad_arguments_and_a_full_card_are_not_blamed_on_the_kernel():
    kernels = working()
    chooser = choose(cuda=kernels)
    for _ in ("in the check", "after it"):
        kernels.bias_act.side_effect = torch.OutOfMemoryError()
        with pytest.raises(torch.OutOfMemoryError):
            relu(chooser)
        kernels.bias_act.side_effect = None
        with pytest.raises(RuntimeError, match="size"):
            chooser.bias_act(X, torch.ones(3), 1, Ramp())
    assert chooser.explain(CASE)[0] == "cuda"


def test_no_check_runs_in_a_capture():
    kernels = working()
    chooser = choose(cuda=kernels)
    capture = mock.patch.object(gpu_auto, "_is_capturing", return_value=True)
    with capture, pytest.warns(UserWarning, match="run once before") as warnings:
        assert relu(chooser) == relu(chooser) == [[0, 2]]
    assert len(warnings) == 1 and not kernels.bias_act.called
    relu(chooser)
    kernels.reset_mock()
    with capture:
        relu(chooser)
    assert kernels.bias_act.call_count == 1


def test_without_a_table_cudnn_does_the_products():
    case = CASE._replace(primitive="convolve")
    backends = {"triton": working(), "triton_cudnn": working()}
    assert choose(cuda=working(), **backends).explain(case) == ("cuda", "by default")
    assert choose(**backends).explain(case)[0] == "triton-cudnn"
    assert gpu_backends.load("triton-cudnn").cudnn


def test_refusals_are_respected():
    kernels = working()
    chooser = choose(cuda=kernels)
    kernels.refusal.return_value = "it takes no float32"
    assert "not cuda, because it takes no float32" in chooser.explain(CASE)[1]
    kernels.refusal.return_value, kernels.can_convolve.return_value = None, False
    arguments = Samples(CPU, *CASE[1:3]).convolve((1, 2, 3, 3), 2)
    chooser.convolve(*arguments)
    assert all(call.args[0] is not arguments[0] for call in kernels.convolve.mock_calls)


def test_the_table_decides_each_measured_shape():
    samples = Samples(CPU, torch.float16, torch.channels_last)
    wide, narrow, other = (
        Case.of("convolve", samples.convolve((1, n, 4, 4), 2)) for n in (8, 4, 2)
    )
    table = {
        wide.name: {"cuda": 2.0, "triton-large": 1.0, "from-a-later-version": 0.5},
        narrow.name: {"cuda": 2.0, "reference": 1.0},
    }
    gpu_table.save(gpu_table.path_for(CARD), CARD, table)
    chooser = choose(gpu_table.load(CARD), cuda=working(), triton_large=working())
    assert chooser.explain(wide) == ("triton-large", "by the measured table")
    assert [chooser.explain(case)[0] for case in (narrow, other)] == ["reference", "cuda"]
    assert gpu_table.load("Another card") == {}


@pytest.mark.parametrize(
    "change",
    [{"format": 0}, {"card": "other"}, {"ms": []}, {"ms": {"x": {}}}, {"ms": {CASE.name: 3}}, None],
    ids=str,
)
def test_a_table_of_no_use_is_reported_and_ignored(change):
    record = {"format": gpu_table.FORMAT_VERSION, "card": CARD, "ms": {CASE.name: {"cuda": 1}}}
    gpu_table.path_for(CARD).write_text(json.dumps(record | change) if change else "{")
    with pytest.warns(UserWarning, match="ignoring"):
        assert gpu_table.load(CARD) == {}


def test_ops_are_right_at_every_order_whatever_is_broken(monkeypatch):
    def network(x, weight, styles):
        f = ops.setup_filter([1, 3, 2, 1])
        y = ops.modulated_conv2d(x, weight, styles, None, 2, 1, 1, f, act="lrelu", clamp=1)
        return ops.soft_histogram(y, (-2, 2), 8, kernel="quadratic")

    inputs = torch.randn(2, 3, 4, 5), torch.randn(4, 3, 3, 3), torch.randn(2, 3)
    with backend("reference"):
        expected = derivatives(network, [tensor.double() for tensor in inputs])
    chooser = choose(cuda=spoiled("convolve", torch.neg), triton=working())
    monkeypatch.setattr(dispatch, "select", lambda *tensors: chooser)
    with pytest.warns(UserWarning):
        results = [network(*inputs), *derivatives(network, inputs)]
    for ours, theirs in zip(results, [expected[0], *expected], strict=True):
        assert_close(ours, theirs, 2e-5)


@pytest.mark.parametrize("missing", [(), ("cuda",), ("cuda", "triton")], ids=str)
def test_select_on_a_cuda_tensor(monkeypatch, recwarn, missing):
    x = SimpleNamespace(is_cpu=False, is_cuda=True, dtype=torch.float16, device=object())
    chooser = choose()
    monkeypatch.setattr(gpu_auto, "chooser", lambda device: chooser)
    monkeypatch.setattr(dispatch, "_kernels", lambda n: f"no {n}" if n in missing else working())
    monkeypatch.setattr(dispatch, "_PLAIN_TYPES", {SimpleNamespace})
    expected = None if "triton" in missing else chooser
    assert dispatch.select(x) is dispatch.select(x) is expected
    assert len(recwarn) == (expected is None)
    x.dtype = torch.float64
    assert dispatch.select(x) is None


def test_doctor_shows_each_op_and_why(monkeypatch, capsys):
    measured = {CASE._replace(primitive="upfirdn2d", geometry="up 2x2"): ["triton"]}
    chooser = choose(measured, cuda=spoiled("cell_moments", does_not_compile), triton=working())
    monkeypatch.setattr(gpu_auto, "chooser", lambda device: chooser)
    card = {"is_available": lambda: True, "device_count": lambda: 1}
    with mock.patch.multiple(torch.cuda, get_device_name=lambda _: CARD, **card):
        doctor()
    output = capsys.readouterr().out
    assert f"GPU 0: {CARD}" in output and "nvidia-made-up-80gb.json" in output
    assert "modulated_conv2d: cuda (by default)\n" in output
    assert "upfirdn2d: triton (by the measured table)\n      float32 nchw up 2x2\n" in output
    assert "soft_histogram: triton (by default; not cuda, because it raised RuntimeError" in output
