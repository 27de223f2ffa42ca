"""A small generator with NVlabs' attribute names, calls and habits."""

import torch
from torch import nn
from torch_utils.ops import bias_act, conv2d_resample, fma, upfirdn2d


def modulate(x, weight, styles, grouped, demodulate=True, **resampling):
    each = weight * styles[:, None, :, None, None]
    scale = (each.square().sum((2, 3, 4)) + 1e-8).rsqrt()[:, :, None, None]
    if grouped:
        y = conv2d_resample.conv2d_resample(
            x.flatten(0, 1)[None], each.flatten(0, 1), groups=x.shape[0], **resampling
        )
        y = y.reshape(x.shape[0], -1, *y.shape[2:])
    else:
        y = conv2d_resample.conv2d_resample(x * styles[:, :, None, None], weight, **resampling)
    return fma.fma(y, scale, y.new_zeros(())) if demodulate else y


class Modulated(nn.Module):
    def __init__(self, inputs, outputs, size):
        super().__init__()
        self.affine = nn.Linear(8, inputs)
        self.weight = nn.Parameter(torch.randn(outputs, inputs, size, size))
        self.bias = nn.Parameter(torch.randn(outputs))
        self.conv_clamp = 3


class SynthesisLayer(Modulated):
    def __init__(self, inputs, outputs, resolution, up=1):
        super().__init__(inputs, outputs, 3)
        self.resolution, self.up, self.padding, self.use_noise = resolution, up, 1, True
        self.activation, self.act_gain = "lrelu", bias_act.activation_funcs["lrelu"].def_gain
        self.noise_strength = nn.Parameter(torch.randn(()))
        self.register_buffer("noise_const", torch.randn(resolution, resolution))
        self.register_buffer("resample_filter", upfirdn2d.setup_filter([1, 2, 4, 1]))

    def forward(self, x, w, noise_mode="random", fused_modconv=True, gain=1):
        y = modulate(
            x,
            self.weight,
            self.affine(w),
            fused_modconv,
            f=self.resample_filter,
            up=self.up,
            padding=self.padding,
            flip_weight=self.up == 1,
        )
        if noise_mode != "none":
            field = self.noise_const if noise_mode == "const" else torch.randn(y[:, :1].shape)
            y = y + field * self.noise_strength
        limit = None if self.conv_clamp is None else self.conv_clamp * gain
        return bias_act.bias_act(
            y, self.bias, 1, self.activation, None, self.act_gain * gain, limit
        )


class ToRGBLayer(Modulated):
    def __init__(self, inputs):
        super().__init__(inputs, 3, 1)
        self.weight_gain = inputs**-0.5

    def forward(self, x, w, fused_modconv=True):
        y = modulate(x, self.weight, self.affine(w) * self.weight_gain, fused_modconv, False)
        return bias_act.bias_act(y, self.bias, clamp=self.conv_clamp)


class Block(nn.Module):
    def __init__(self, inputs, outputs, resolution):
        super().__init__()
        self.conv0 = SynthesisLayer(inputs, outputs, resolution, up=2)
        self.conv1 = SynthesisLayer(outputs, outputs, resolution)
        self.torgb = ToRGBLayer(outputs)

    def forward(self, x, image, w, **options):
        x = x.to(dtype=w.dtype, memory_format=torch.contiguous_format)
        x = self.conv1(self.conv0(x, w, **options), w, gain=0.8, **options)
        y = self.torgb(x, w)
        if image is not None:
            y = upfirdn2d.upsample2d(image, self.conv0.resample_filter).add_(y)
        return x, y


class Generator(nn.Module):
    def __init__(self):
        super().__init__()
        self.const = nn.Parameter(torch.randn(1, 20, 4, 4))
        self.blocks = nn.ModuleList([Block(20, 16, 8), Block(16, 7, 16)])

    def forward(self, w, **options):
        x, image = self.const.repeat(w.shape[0], 1, 1, 1), None
        for block in self.blocks:
            x, image = block(x, image, w, **options)
        return image
