"""Time `ganblot synth` on a CPU beside the bare engine and PNG encoding. See docs/synthesis.md."""

import argparse
import json
import statistics
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
import torch
from contestant import seconds
from PIL import Image

from ganblot_fast import GanBlot
from ganblot_fast.data.images import read_grey
from ganblot_fast.data.layouts import Layouts
from ganblot_fast.data.provenance import labelled_png
from ganblot_fast.synthesis.dataset import Request
from ganblot_fast.synthesis.teams import in_teams
from ganblot_fast.synthesis.writer import write_dataset


def measure(model: GanBlot, request: Request, scratch: Path, rounds: int) -> dict[str, float]:
    """Median milliseconds an image. The engine repeats the job's own calls, on ready tensors."""
    with mock.patch.object(model.engine, "render", wraps=model.engine.render) as spy:
        dataset = write_dataset(model, request, scratch / "warm-up")
    labelled = [
        (read_grey(scratch / "warm-up" / dataset.file_name(*pair)), dataset.label(*pair))
        for pair in dataset.pairs()
    ]
    threads = torch.get_num_threads()

    def engine() -> None:
        for call in spy.call_args_list:
            model.engine.render(*call.args)

    def engine_in_teams() -> None:
        list(in_teams(lambda call: model.engine.render(*call.args), spy.call_args_list))

    def encode_share(first: int) -> None:
        for image, label in labelled[first::threads]:
            labelled_png(image, label)

    def encode() -> None:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(encode_share, range(threads)))

    folders = (scratch / f"round{number}" for number in range(rounds))
    parts = {
        "engine": engine,
        "teams": engine_in_teams,
        "png": encode,
        "files": lambda: write_dataset(model, request, next(folders)),
    }
    samples = [{name: seconds(run) for name, run in parts.items()} for _ in range(rounds)]
    medians = {name: statistics.median(sample[name] for sample in samples) for name in parts}
    return {name: 1e3 * median / dataset.count for name, median in medians.items()}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--checkpoint", type=Path, metavar="FILE", help="by default the bundled model")
    add("--masks", type=int, default=10, help="N, as PNG files")
    add("--styles", type=int, default=100, help="M, as stored codes, so that CLIP is left out")
    add("--count", type=int, help="draw this many pairs")
    add("--height", type=int, default=256, help="pixels")
    add("--width", type=int, default=256, help="pixels")
    add("--mixed", action="store_true", help="give each side of each mask 50%% to 100%% of that")
    add("--rounds", type=int, default=3, help="timings of each part")
    add("--json", type=Path, metavar="FILE", help="also write the results here")
    return parser.parse_args()


def main() -> None:
    options, random = parse_arguments(), np.random.default_rng(0)
    model = GanBlot.load(options.checkpoint, "cpu")
    codes = model.style_codes
    blends = random.dirichlet(np.ones(len(codes)), options.styles)
    model.style_codes = torch.tensor(blends).float() @ codes
    with TemporaryDirectory() as scratch:
        masks = Path(scratch, "masks")
        masks.mkdir()
        for number in range(options.masks):
            shares = random.uniform(0.5, 1, 2) if options.mixed else np.ones(2)
            height, width = map(int, shares * (options.height, options.width))
            mask = next(Layouts(height, width).draw(1, number))
            Image.fromarray(mask * np.uint8(255)).save(masks / f"{number}.png")
        ms = measure(model, Request(masks, count=options.count), Path(scratch), options.rounds)
    engine = min(ms["engine"], ms["teams"])
    bound = engine + ms["png"]
    print(
        f"engine {engine:.3f} + PNG {ms['png']:.3f} ms an image allow {1e3 / bound:.0f} "
        f"images/s. Files to files: {1e3 / ms['files']:.0f} images/s, {bound / ms['files']:.0%}"
    )
    if options.json:
        case = {"name": "files to files", "ours_ms": ms["files"], "error": None}
        cases = [case | {"baselines_ms": {"engine and PNG alone": bound}}]
        options.json.write_text(json.dumps({"cases": cases}, indent=1))


if __name__ == "__main__":
    main()
