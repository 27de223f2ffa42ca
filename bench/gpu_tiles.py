"""gpu_check's `tiles`: every backend and tile set on every primitive, and the table for `auto`."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import torch
from gpu_worker import Worker

from ganblot_fast.model.config import PRESETS
from ganblot_fast.ops import gpu_backends, gpu_table
from ganblot_fast.ops.gpu_table import LAYOUTS, Case
from ganblot_fast.ops.samples import Arguments, Samples
from ganblot_fast.ops.self_check import judge

LARGE, TINY = (16, 64, 256, 256), (1, 16, 4, 4)  # large is well beyond a card's cache


def cases(worker: Worker) -> Iterator[tuple[str, Callable[[], Arguments]]]:
    """Each case's primitive, and what makes its arguments."""
    batch, channels, side, _ = shape = TINY if worker.dry_run else LARGE
    half = Samples(worker.device, torch.float16, torch.channels_last)
    widths = (16, 16) if worker.dry_run else PRESETS["base"].widths
    for level, width in enumerate(widths):  # the decoder's layers, as the engine runs them
        size = side >> (len(widths) - 1 - level)
        pairs = min(8 * batch, batch * channels * side**2 // (width * size**2))
        if level > 0:
            coarse = pairs, widths[level - 1], size // 2, size // 2
            yield "convolve", partial(half.convolve, coarse, width, up=2)
        yield "convolve", partial(half.convolve, (pairs, width, size, size), width)
    for dtype, layout in product((torch.float16, torch.float32), LAYOUTS.values()):
        samples = Samples(worker.device, dtype, layout)
        yield "bias_act", partial(samples.bias_act, shape)
        yield "bias_act_gradient", partial(samples.bias_act_gradient, shape)
        yield "upfirdn2d", partial(samples.upfirdn2d, shape)
        yield "upfirdn2d", partial(samples.upfirdn2d, shape, down=2)
        yield "upfirdn2d", partial(samples.upfirdn2d, (batch, channels, side // 2, side // 2), up=2)
    full = Samples(worker.device, torch.float32, torch.contiguous_format)
    for primitive in ("cell_moments", "cell_polynomial", "keyed_noise"):
        yield primitive, partial(getattr(full, primitive), (batch, 1, side, side))


def check(worker: Worker, name: str, shard: int, shards: int) -> None:
    """Compare one backend with the fp64 reference at full size. This also fills Triton's cache."""
    backend = gpu_backends.load(name)
    if isinstance(backend, str):
        worker.send(problem=f"{name}: {backend}")
        return
    for index, (primitive, make) in list(enumerate(cases(worker)))[shard::shards]:
        if name == "triton-cudnn" and primitive != "convolve":  # the same kernels as "triton"
            continue
        with worker.attempt(f"{name} on {primitive}"):
            arguments = make()
            error, fault = judge(backend, primitive, arguments, worker.device)
            if fault:
                worker.send(problem=f"{name} on {Case.of(primitive, arguments).name}: {fault}")
            else:
                worker.send(passed=[index, name, error])
            del arguments
            torch.cuda.empty_cache()  # other processes share the card


def measure(worker: Worker, right: list[tuple[int, str, float]]) -> None:
    """Time what `check` passed. `auto` never goes past the reference, so nothing else is chosen."""
    table: gpu_table.Table = {}
    paths = [worker.out / "table.json"]
    if not worker.dry_run:
        paths.append(gpu_table.path_for(worker.card))
    for index, (primitive, make) in enumerate(cases(worker)):
        errors = {name: error for case, name, error in right if case == index}
        if not errors:
            continue
        with worker.attempt(f"timing {primitive}"):
            arguments = make()
            case = Case.of(primitive, arguments).name
            calls = {
                name: partial(getattr(gpu_backends.load(name), primitive), *arguments)
                for name in [*errors, "reference"]
            }
            times = table[case] = worker.median_ms(calls)
            best = min(errors, key=times.__getitem__)
            pair = {"ours": times[best], "reference": times["reference"]}
            worker.send_case(case, pair, errors[best], fastest=best, backends_ms=times)
            for path in paths:
                gpu_table.save(path, worker.card, table)
