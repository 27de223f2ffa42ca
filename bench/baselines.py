"""The synthesizer as a skilled user would run it without our kernels.

Weights are shared among samples and channels-last, constants are folded, and masks and styles are
encoded once, as in our engine. Each class has the engine's interface.
"""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganblot_fast.model.layers import RESAMPLE_TAPS, Weighted, pad_to_multiple
from ganblot_fast.model.noise import layer_noise
from ganblot_fast.model.pixels import to_grey
from ganblot_fast.model.synthesizer import Synthesizer
from ganblot_fast.synthesis.modulation import Modulation, Styles

GAIN = math.sqrt(2)


def _blur(channels: int, gain: float, like: Tensor) -> Tensor:
    taps = like.new_tensor(RESAMPLE_TAPS) / sum(RESAMPLE_TAPS)
    return _channels_last((torch.outer(taps, taps) * gain).repeat(channels, 1, 1, 1))


def _channels_last(x: Tensor) -> Tensor:
    return x.to(memory_format=torch.channels_last)


class _Constants(nn.Module):
    def __init__(self, **tensors: Tensor) -> None:
        super().__init__()
        for name, tensor in tensors.items():
            self.register_parameter(name, nn.Parameter(tensor.detach(), requires_grad=False))


class Encoder(nn.Module):
    def __init__(self, model: Synthesizer) -> None:
        super().__init__()
        convs: Any = model.mask_encoder.convs
        self.layers: Any = nn.ModuleList(
            _Constants(
                weight=_channels_last(conv.scaled_weight() * GAIN),
                bias=conv.bias * GAIN,
                blur=_blur(conv.weight.shape[1], 1, conv.bias),
            )
            for conv in convs
        )

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        features: list[Tensor] = []
        for layer in self.layers:
            if features:
                x = F.conv2d(x, layer.blur, stride=2, padding=1, groups=x.shape[1])
            x = F.leaky_relu_(F.conv2d(x, layer.weight, layer.bias, padding=1), 0.2)
            features.insert(0, x)
        return tuple(features)


class Decoder(nn.Module):
    def __init__(self, model: Synthesizer) -> None:
        super().__init__()
        self.layers: Any = nn.ModuleList()
        for conv in model.layers():
            weight = conv.scaled_weight()
            if conv.up > 1:
                weight = weight.transpose(0, 1).flip(2, 3)
            self.layers.append(
                _Constants(
                    weight=_channels_last(weight),
                    bias=conv.bias[:, None, None] * GAIN,
                    blur=_blur(len(conv.bias), 4, weight),
                    strength=conv.noise_strength * GAIN,
                )
            )
        greys: Sequence[Weighted] = list(model.to_greys)  # type: ignore[arg-type]
        biases = torch.cat([grey.bias for grey in greys])
        self.image: Any = _Constants(biases=biases, blur=_blur(1, 4, biases))

    def forward(self, *inputs: Tensor) -> Tensor:
        """Takes the levels' features and projections, then the layers' styles, scales and noise."""
        levels, layers = len(self.image.biases), len(self.layers)
        features, projections = inputs[:levels], inputs[levels : 2 * levels]
        styles, scales, noise = (inputs[2 * levels + k * layers :] for k in range(3))
        x, image = features[0], None
        for index, layer in enumerate(self.layers):
            level = (index + 1) // 2
            x = x.mul_(styles[index]) if index else x * styles[index]
            if index % 2:
                x = F.conv_transpose2d(x, layer.weight, stride=2)
                x = F.conv2d(x, layer.blur, padding=1, groups=x.shape[1])
            else:
                x = F.conv2d(x, layer.weight, padding=1)
            x = x.mul_(scales[index]).add_(noise[index] * layer.strength).add_(layer.bias)
            x = F.leaky_relu_(x, 0.2)
            if index % 2:
                x = x.add_(features[level])
                continue
            grey = self.project(x, projections[level]) + self.image.biases[level]
            if image is not None:
                grey = grey + F.conv_transpose2d(image, self.image.blur, stride=2, padding=1)
            image = grey
        assert image is not None
        return image

    @staticmethod
    def project(x: Tensor, projection: Tensor) -> Tensor:
        if torch.compiler.is_compiling() or torch.jit.is_tracing():  # a compiler fuses this form
            return (x * projection).sum(1, keepdim=True)
        return (x.permute(0, 2, 3, 1).flatten(1, 2) @ projection[..., 0]).view_as(x[:, :1])


class Eager:
    def __init__(self, model: Synthesizer, dtype: torch.dtype) -> None:
        self.config, self.device = model.config, model.mapping.code_mean.device
        self.dtype, self.modulation = dtype, Modulation(model)
        self.encoder: Callable[..., Any] = Encoder(model).to(dtype).eval()
        self.decoder: Callable[..., Any] = Decoder(model).to(dtype).eval()
        self.setting = {"batch": 1}

    def settings(self, styles: int) -> list[dict[str, int]]:
        """What is worth trying, of which the benchmark keeps the fastest."""
        sizes = {min(size, styles) for size in (1, 2, 4, 8, 32)}
        return [{"batch": size} for size in sorted(sizes)]

    def release_buffers(self) -> None:
        """A baseline keeps none."""

    def masks_at_once(self, pixels: int) -> int:
        return 1  # its batches are of styles, in the size that suits it

    @torch.no_grad()
    def encode_styles(self, codes: Tensor) -> Styles:
        styles = self.modulation(codes)
        styles = styles._replace(outputs=[GAIN * rows for rows in styles.outputs])
        return Styles(*([rows.to(self.dtype)[..., None, None] for rows in part] for part in styles))

    @torch.no_grad()
    def render(self, mask: Tensor, styles: Styles, keys: Tensor, quantise: bool = True) -> Tensor:
        mask, keys = (x.to(self.device, non_blocking=True) for x in (mask, keys))
        mask = mask.view(mask.shape[-2:])
        padded = pad_to_multiple(mask.to(self.dtype), self.config.stride)
        features = self.encode(padded[None, None])
        sizes = [features[(layer + 1) // 2].shape[2:] for layer in range(2 * len(features) - 1)]
        tables, batches = (*styles.projections, *styles.inputs, *styles.outputs), []
        for start in range(0, len(keys), self.setting["batch"]):
            pairs = slice(start, start + self.setting["batch"])
            # Our noise kernel, which is faster than torch.randn and gives the same images.
            own = keys[pairs]
            noise = [
                layer_noise(own, layer, *size).to(self.dtype) for layer, size in enumerate(sizes)
            ]
            batches.append([*features, *(rows[pairs].clone() for rows in tables), *noise])
        images = torch.cat(self.decode(batches)).float()[:, 0, : mask.shape[0], : mask.shape[1]]
        return to_grey(images) if quantise else images

    def encode(self, mask: Tensor) -> Sequence[Tensor]:
        return self.encoder(mask)

    def decode(self, batches: list[list[Tensor]]) -> list[Tensor]:
        return [self.decoder(*inputs).clone() for inputs in batches]


class Compiled(Eager):
    def __init__(self, model: Synthesizer, dtype: torch.dtype) -> None:
        super().__init__(model, dtype)
        options: dict[str, Any] = {"freezing": True}
        if self.device.type == "cuda":
            options |= {"max_autotune": True, "triton.cudagraphs": True}
        torch._inductor.config.freezing = True  # dynamo reads it too, to treat weights as constants
        self.encoder = torch.compile(self.encoder, dynamic=False, options={"freezing": True})
        self.decoder = torch.compile(self.decoder, dynamic=False, options=options)


class OpenVino(Eager):
    def __init__(self, model: Synthesizer, dtype: torch.dtype) -> None:
        super().__init__(model, dtype)
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # it then sends nothing
        import openvino

        self.openvino, self.core = openvino, openvino.Core()
        self.queues: dict[Any, Any] = {}

    def settings(self, styles: int) -> list[dict[str, int]]:
        threads = torch.get_num_threads()
        alone = super().settings(styles)
        shared = [s | {"streams": threads} for s in alone if s["batch"] * threads <= styles]
        return alone + shared * (threads > 1)

    def encode(self, mask: Tensor) -> Sequence[Tensor]:
        return self._run(self.encoder, [[mask]], 1)[0]

    def decode(self, batches: list[list[Tensor]]) -> list[Tensor]:
        streams = self.setting.get("streams", 1)
        return [image for (image,) in self._run(self.decoder, batches, streams)]

    def _run(self, module: Any, batches: list[list[Tensor]], streams: int) -> list[list[Tensor]]:
        results: list[list[Tensor]] = [[] for _ in batches]
        used = []
        for index, inputs in enumerate(batches):
            queue = self._queue(module, inputs, streams)
            queue.start_async([x.numpy() for x in inputs], results[index], share_inputs=True)
            used.append(queue)
        for queue in used:
            queue.wait_all()
        return results

    def _queue(self, module: Any, inputs: list[Tensor], streams: int) -> Any:
        key = (module, streams, *(x.shape for x in inputs))
        if key not in self.queues:
            traced = torch.jit.trace(module, tuple(inputs), check_trace=False)
            graph = self.openvino.convert_model(traced, input=[list(x.shape) for x in inputs])
            properties = {
                "INFERENCE_PRECISION_HINT": "f32",  # the default is bf16 where the CPU has it
                "INFERENCE_NUM_THREADS": torch.get_num_threads(),
                "NUM_STREAMS": str(streams),
            }
            compiled = self.core.compile_model(graph, "CPU", properties)
            queue = self.queues[key] = self.openvino.AsyncInferQueue(compiled, streams)

            def collect(request: Any, outputs: list[Tensor]) -> None:
                # The encoder runs once a mask, so its outputs can stay where they are.
                views = [torch.from_numpy(tensor.data) for tensor in request.output_tensors]
                outputs += views if module is self.encoder else [view.clone() for view in views]

            queue.set_callback(collect)
        return self.queues[key]


BASELINES = {"eager": Eager, "torch.compile": Compiled, "openvino": OpenVino}
