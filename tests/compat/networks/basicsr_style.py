"""A small generator with BasicSR's attribute names, calls and habits."""

from functools import partial

import rosinality_style
import torch
from basicsr.ops.fused_act import FusedLeakyReLU
from basicsr.ops.upfirdn2d import upfirdn2d
from rosinality_style import convolve_each
from torch import nn


class Smooth(nn.Module):
    def __init__(self, blur):
        super().__init__()
        self.kernel, self.pad = blur.kernel, blur.pad  # not in the state dict

    def forward(self, x):
        return upfirdn2d(x, self.kernel.type_as(x), pad=self.pad)


class ModulatedConv2d(rosinality_style.ModulatedConv2d):
    def __init__(self, inputs, outputs, size, mode=None, demodulate=True):
        super().__init__(inputs, outputs, size, mode, demodulate)
        self.sample_mode, self.eps, self.smooth = mode, 0.01, mode and Smooth(self.blur)
        del self.upsample, self.downsample, self.blur

    def forward(self, x, style):
        up, down = self.sample_mode == "upsample", self.sample_mode == "downsample"
        return convolve_each(self, x, style, up, down, self.smooth, self.eps)


class StyleConv(nn.Module):
    def __init__(self, inputs, outputs, mode=None):
        super().__init__()
        self.modulated_conv = ModulatedConv2d(inputs, outputs, 3, mode)
        self.weight = nn.Parameter(torch.randn(1))
        self.activate = FusedLeakyReLU(outputs, 0.3)
        nn.init.normal_(self.activate.bias)

    def forward(self, x, style, noise=None):
        y = self.modulated_conv(x, style)
        field = y.new_empty(y[:, :1].shape).normal_() if noise is None else noise
        return self.activate(field * self.weight + y)


Generator = partial(rosinality_style.Generator, StyleConv, ModulatedConv2d)
