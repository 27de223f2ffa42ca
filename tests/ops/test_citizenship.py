"""The ops under the rest of PyTorch: compilers, exporters, transforms and wrappers."""

import onnxruntime
import pytest
import torch
from oracles import assert_close
from torch import nn

from ganblot_fast import backend, ops


class Block(nn.Module):
    """Every op once."""

    def __init__(self):
        super().__init__()
        self.up, self.same = (nn.Parameter(torch.randn(5, inputs, 3, 3)) for inputs in (4, 5))
        self.bias = nn.Parameter(torch.randn(5))
        self.register_buffer("f", ops.setup_filter([1, 2, 4, 1]))

    def forward(self, x, styles):
        y = ops.modulated_conv2d(x, self.up, styles, None, 2, 1, 1, self.f, flip_weight=False)
        y = ops.bias_act(y, self.bias, act="lrelu", clamp=3)
        y = ops.conv2d(ops.upsample2d(y, self.f), self.same, self.bias, stride=2, padding=1)
        return y, ops.soft_histogram(y, (-9, 9), 8)


def inputs(batch):
    return torch.randn(batch, 4, 6, 7), torch.randn(batch, 4)


def loss(outputs):
    return sum(output.square().mean() for output in outputs)


def gradients(block, arguments, run=None):
    return torch.autograd.grad(
        loss((block if run is None else run)(*arguments)), list(block.parameters())
    )


def assert_all_close(results, expected, tolerance=2e-5):
    for ours, theirs in zip(results, expected, strict=True):
        assert_close(torch.as_tensor(ours), theirs, tolerance)


@pytest.mark.parametrize("compiler", ["eager", "aot_eager"])
def test_compile_as_one_graph(compiler):
    torch.compiler.reset()
    block, (x, styles) = Block(), inputs(2)
    compiled = torch.compile(block, fullgraph=True, backend=compiler)
    assert_all_close(gradients(block, (x, styles), compiled), gradients(block, (x, styles)))

    def second_order(run):
        (slope,) = torch.autograd.grad(loss(run(x, styles)), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), list(block.parameters()))

    x.requires_grad_()
    if compiler == "eager":
        assert_all_close(second_order(compiled), second_order(block), 1e-4)
    else:
        with pytest.raises(RuntimeError, match=r"double backward|create_graph"):
            second_order(compiled)


@pytest.mark.parametrize("strict", [False, True])
def test_export_with_a_dynamic_batch(strict):
    block, batch = Block(), {0: torch.export.Dim("batch", min=2)}
    program = torch.export.export(block, inputs(3), dynamic_shapes=(batch, batch), strict=strict)
    assert "ganblot" not in str([node.target for node in program.graph.nodes])
    arguments = inputs(5)
    assert_all_close(program.module()(*arguments), block(*arguments))


def test_onnx_has_standard_ops_and_constant_weights():
    block, batch = Block().eval(), {0: "batch"}
    model = torch.onnx.export(block, inputs(3), dynamic_shapes=(batch, batch)).model_proto
    assert {node.domain for node in model.graph.node} == {""}
    variable = {value.name for value in model.graph.input}
    for node in model.graph.node:
        if node.op_type.startswith("Conv"):
            assert node.input[1] not in variable
        if variable & set(node.input):
            variable |= set(node.output)
    x, styles = inputs(5)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    results = session.run(None, {"x": x.numpy(), "styles": styles.numpy()})
    assert_all_close(results, block(x, styles))


@pytest.mark.filterwarnings("ignore")
def test_tracing():
    block, arguments = Block(), inputs(2)
    assert_all_close(torch.jit.trace(block, inputs(2))(*arguments), block(*arguments))


def test_meta_and_fake_tensors_give_shapes():
    shapes = [y.shape for y in Block()(*inputs(2))]
    block = Block()
    for mode in (
        torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True),
        torch.device("meta"),
    ):
        with mode:
            if isinstance(mode, torch.device):
                block = Block().to(mode)
            assert [y.shape for y in block(*inputs(2))] == shapes
            assert gradients(block, inputs(2))[0].shape == block.up.shape


def test_inference_mode_leaves_training_possible():
    block, arguments = Block(), inputs(2)
    with torch.inference_mode():
        results = block(*arguments), ops.soft_histogram(arguments[0], (0, 1), 77)
    assert_all_close(results[0], block(*arguments))
    x = arguments[0].requires_grad_()
    ops.soft_histogram(x, (0, 1), 77).square().sum().backward()
    assert x.grad.any()


@pytest.mark.parametrize("name", ["auto", "reference"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_autocast_keeps_each_tensors_dtype(name, dtype):
    block, (x, styles) = Block(), inputs(2)
    x = x.to(dtype).requires_grad_()
    with backend(name), torch.autocast("cpu"):
        outputs = block(x, styles)
    loss(outputs).backward()
    assert (outputs[0].dtype, x.grad.dtype, block.bias.grad.dtype) == (dtype, dtype, torch.float32)
    assert_close(outputs[0], block(x.float(), styles)[0], 2e-2)


def test_a_model_in_half_precision_with_its_filter():
    block, (x, styles) = Block(), inputs(2)
    expected = block(x, styles)[0]
    assert_close(block.half()(x.half(), styles.half())[0], expected, 2e-3)


def test_function_transforms():
    block, (x, styles) = Block(), inputs(2)
    slope = torch.func.grad(lambda x: loss(block(x, styles)))(x)
    _, rate = torch.func.jvp(lambda x: loss(block(x, styles)), (x,), (slope,))
    (expected,) = torch.autograd.grad(loss(block(x.requires_grad_(), styles)), x)
    assert_all_close([slope, rate], [expected, expected.square().sum()], 1e-4)


@pytest.mark.filterwarnings("error:Grad strides")
def test_distributed_data_parallel():
    block, arguments = Block(), inputs(2)
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        wrapped = nn.parallel.DistributedDataParallel(block)
        for _ in range(2):
            block.zero_grad()
            loss(wrapped(*arguments)).backward()
    finally:
        torch.distributed.destroy_process_group()
    with backend("reference"):
        assert_all_close([p.grad for p in block.parameters()], gradients(block, arguments))
