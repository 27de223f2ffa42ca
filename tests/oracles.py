"""Second definitions of the ops, in fp64 and by other means than the library's references."""

import torch
import torch.nn.functional as F

TOLERANCE = {torch.float64: 1e-12, torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}


def error(actual, expected):
    assert actual.shape == expected.shape
    actual, expected = actual.detach().double().cpu(), expected.detach().double().cpu()
    return float((actual - expected).norm() / expected.norm().clamp(min=1e-30))


def assert_close(actual, expected, tolerance=None):
    assert error(actual, expected) <= (tolerance or TOLERANCE[actual.dtype])


def _sampling_matrices(size, taps, up, down, before, after):
    """[tap, output, input]: 1 where that tap of that output lies on that input."""
    outputs = (size * up + before + after - taps) // down + 1
    tap, output, source = torch.meshgrid(*map(torch.arange, (taps, outputs, size)), indexing="ij")
    return (output * down + tap - before == source * up).double()


def upfirdn2d(x, f, up=(1, 1), down=(1, 1), padding=(0, 0, 0, 0), flip_filter=False, gain=1):
    f = torch.ones(1, 1) if f is None else f
    f = torch.outer(f.double(), f.double()) if f.ndim == 1 else f.double()
    f = f if flip_filter else f.flip(0, 1)
    across = _sampling_matrices(x.shape[3], f.shape[1], up[0], down[0], *padding[:2])
    along = _sampling_matrices(x.shape[2], f.shape[0], up[1], down[1], *padding[2:])
    return gain * torch.einsum("ayh,nchw,bxw,ab->ncyx", along, x.double(), across, f)


def modulated_conv2d(x, weight, styles, noise, up, down, padding, f, demodulate, flip_weight):
    """With a weight for each sample, as in the StyleGAN2 paper."""
    weights = weight.double() * styles.double()[:, None, :, None, None]
    if demodulate:
        weights = weights / (weights.square().sum((2, 3, 4), keepdim=True) + 1e-8).sqrt()
    if not flip_weight:
        weights = weights.flip(3, 4)
    padding = list(padding)
    for side, taps in zip((0, 2), (1, 1) if f is None else (f.shape[-1], f.shape[0]), strict=True):
        if up > 1:
            padding[side] += (taps + up - 1) // 2
            padding[side + 1] += (taps - up) // 2
        if down > 1:
            padding[side] += (taps - down + 1) // 2
            padding[side + 1] += (taps - down) // 2
    x = upfirdn2d(x, f if up > 1 else None, (up, up), padding=padding, gain=up * up)
    y = torch.stack([F.conv2d(image, own) for image, own in zip(x, weights, strict=True)])
    if down > 1:
        y = upfirdn2d(y, f, down=(down, down))
    return y if noise is None else y + noise.double()


def soft_histogram(x, low, high, bins, kernel="linear", weights=None):
    """Every value against every bin, with two spare bins at each end folded back in."""
    position = (x.double().clamp(low, high) - low) * bins / (high - low)
    distance = (position[..., None] - (torch.arange(-2, bins + 2) + 0.5)).abs()
    share = (1 - distance).clamp(min=0)
    if kernel == "quadratic":
        share = torch.where(distance < 0.5, 0.75 - distance**2, (1.5 - distance).relu() ** 2 / 2)
    if weights is not None:
        share = share * weights.double()[..., None]
    fold = F.one_hot(torch.arange(-2, bins + 2).clamp(0, bins - 1), bins).double()
    mass = share.sum((2, 3)) @ fold
    return mass / mass.sum(-1, keepdim=True)


def strided(x, kind):
    """The same values in another memory layout."""
    if kind == "channels_last":
        return x.contiguous(memory_format=torch.channels_last)
    if kind == "transposed":
        return x.transpose(-1, -2).contiguous().transpose(-1, -2)
    if kind == "sliced":
        return torch.stack([x, x * torch.nan], -1)[..., 0]
    return x


LAYOUTS = ("contiguous", "channels_last", "transposed", "sliced")


def derivatives(function, inputs):
    """The output, and seeded first and second derivatives with respect to every input."""
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    generator = torch.Generator("cpu").manual_seed(0)

    def probe(tensor):
        return torch.randn(tensor.shape, generator=generator, device="cpu").to(tensor)

    y = function(*inputs)
    first = torch.autograd.grad((y.square() * probe(y)).sum(), inputs, create_graph=True)
    second = torch.autograd.grad(sum((grad * probe(grad)).sum() for grad in first), inputs)
    return [y, *first, *second]


def assert_same_derivatives(function, oracle, inputs, tolerance=2e-5):
    expected = derivatives(oracle, [tensor.double() for tensor in inputs])
    for ours, theirs in zip(derivatives(function, inputs), expected, strict=True):
        assert_close(ours, theirs, tolerance)


def assert_gradchecks(function, *inputs):
    inputs = [tensor.double().requires_grad_() for tensor in inputs]
    assert torch.autograd.gradcheck(function, inputs)
    assert torch.autograd.gradgradcheck(function, inputs)
