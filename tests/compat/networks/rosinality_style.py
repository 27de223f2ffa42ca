"""A small generator with rosinality's attribute names, calls and habits."""

import torch
from op import FusedLeakyReLU, conv2d_gradfix, upfirdn2d
from torch import nn


class Blur(nn.Module):
    def __init__(self, gain, pad):
        super().__init__()
        taps = torch.tensor([1.0, 2, 4, 1])
        self.register_buffer("kernel", torch.outer(taps, taps) * gain / 64)
        self.pad = pad

    def forward(self, input):
        return upfirdn2d(input, self.kernel, pad=self.pad)


def convolve_each(layer, x, style, up, down, blur, eps):
    """One sample at a time, with a weight of its own."""
    weights = layer.weight * layer.scale * layer.modulation(style)[:, None, :, None, None]
    if layer.demodulate:
        weights = weights / (weights.square().sum((2, 3, 4), keepdim=True) + eps).sqrt()
    x = blur(x) if down else x
    y = [
        conv2d_gradfix.conv_transpose2d(image, weight.transpose(0, 1), stride=2)
        if up
        else conv2d_gradfix.conv2d(image, weight, None, 1 + down, 0 if down else layer.padding)
        for image, weight in zip(x.view(x.shape[0], -1).view_as(x).split(1), weights, strict=True)
    ]
    return blur(torch.cat(y)) if up else torch.cat(y)


class ModulatedConv2d(nn.Module):
    def __init__(self, inputs, outputs, size, mode=None, demodulate=True):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(1, outputs, inputs, size, size))
        self.modulation = nn.Linear(8, inputs)
        self.scale, self.padding, self.demodulate = inputs**-0.5 / size, size // 2, demodulate
        self.upsample, self.downsample = mode == "upsample", mode == "downsample"
        self.blur = mode and (Blur(4, (1, 1)) if self.upsample else Blur(1, (2, 2)))

    def forward(self, input, style):
        return convolve_each(self, input, style, self.upsample, self.downsample, self.blur, 1e-8)


class NoiseInjection(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(1))

    def forward(self, image, noise=None):
        field = image.new_empty(image[:, :1].shape).normal_() if noise is None else noise
        return field * self.weight + image


class StyledConv(nn.Module):
    def __init__(self, inputs, outputs, mode=None):
        super().__init__()
        self.conv = ModulatedConv2d(inputs, outputs, 3, mode)
        self.noise = NoiseInjection()
        self.activate = FusedLeakyReLU(outputs, True, 0.3)
        nn.init.normal_(self.activate.bias)

    def forward(self, input, style, noise=None):
        return self.activate(self.noise(self.conv(input, style), noise))


class Generator(nn.Module):
    def __init__(self, styled=StyledConv, plain=ModulatedConv2d):
        super().__init__()
        self.input = nn.Parameter(torch.randn(1, 20, 4, 6))
        layers = (20, 16, "upsample"), (16, 16, None), (16, 9, "downsample"), (9, 7, "upsample")
        self.convs = nn.ModuleList(styled(*layer) for layer in layers)
        self.to_rgb = plain(7, 3, 1, demodulate=False)

    def forward(self, w, with_features=False):
        x = self.input.repeat(w.shape[0], 1, 1, 1)
        for conv in self.convs:
            x = conv(x, w)
        return (self.to_rgb(x, w), x) if with_features else self.to_rgb(x, w)
