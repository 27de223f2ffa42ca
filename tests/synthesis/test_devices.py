"""The engine's GPU logic. Without a card, a recording stands in for a CUDA graph."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from recorded_graph import recorded_graphs

from ganblot_fast import GanBlot, backend
from ganblot_fast.data.layouts import draw_layouts
from ganblot_fast.errors import InputError
from ganblot_fast.model.checkpoint import load_checkpoint
from ganblot_fast.model.devices import choose_device
from ganblot_fast.model.graphs import Replayed
from ganblot_fast.synthesis import downloads, job, precision
from ganblot_fast.synthesis.engine import Engine
from ganblot_fast.synthesis.keys import pair_keys
from ganblot_fast.training.samples import sample_sheet

CPU = torch.device("cpu")


@pytest.fixture
def graphs():
    with recorded_graphs() as captured:
        yield captured


@torch.inference_mode()
def test_a_replayed_graph_follows_new_masks_styles_and_keys(checkpoint, graphs):
    with backend("reference"):
        engine = Engine(load_checkpoint(checkpoint).synthesizer)
        replayed, results = Replayed(engine._render_flat), []
        for seed, width in enumerate([16] * 5 + [24] * 2 + [16] * 4):
            mask, keys = (torch.rand(2, 8, width) > 0.5).float(), pair_keys(seed, "", "abcd")
            styles = engine.encode_styles(torch.randn(4, 512))
            images = replayed(None, mask, keys, *chain(*styles))
            results.append((images, engine.render(mask, styles, keys)))
    assert all(torch.equal(*pair) for pair in results)
    assert len(graphs) == 2
    assert gc.isenabled()


def test_a_thread_runs_the_function_before_it_captures_it(graphs):
    warm = set()

    def function(x):
        assert threading.get_ident() in warm or not graphs
        warm.add(threading.get_ident())
        return x + 1

    replayed = Replayed(function)
    results = [replayed(None, torch.tensor(n)) for n in range(2)]
    with ThreadPoolExecutor(1) as pool:
        results += pool.map(lambda n: replayed(None, torch.tensor(n)), range(2, 5))
    assert len(graphs) == 1 and torch.stack(results).tolist() == [1, 2, 3, 4, 5]


def test_a_turn_is_waited_for_only_once_the_next_is_launched(checkpoint, monkeypatch):
    model = GanBlot.load(checkpoint, "cpu")
    masks = [draw_layouts(1, 16, width)[0] for width in range(16, 112, 16)]
    expected, render, events = model.synthesize(masks), model.engine.render, []

    def launch(*arguments):
        events.append("L")
        return SimpleNamespace(is_cpu=False, images=render(*arguments))

    def download(batch):
        return SimpleNamespace(result=lambda: events.append("w") or batch.images.numpy())

    monkeypatch.setattr(job, "_BATCH_PAIRS", 6)  # two batches of three styles
    monkeypatch.setattr(model.engine, "render", launch)
    monkeypatch.setattr(downloads, "_Download", download)
    assert all(map(np.array_equal, model.synthesize(masks), expected))
    assert "".join(events) == "LL" + "LLww" * 2 + "ww"


def test_the_bundled_model_is_within_a_grey_level_in_half_precision():
    bundled = load_checkpoint()
    engine = precision.checked_engine(bundled.synthesizer, bundled.style_codes, CPU)
    assert engine.dtype == torch.float16


def test_weights_that_overflow_half_precision_run_in_fp32(checkpoint):
    loaded = load_checkpoint(checkpoint)
    with torch.no_grad():
        loaded.synthesizer.mask_encoder.convs[0].weight.mul_(1e6)
    engine = precision.checked_engine(loaded.synthesizer, loaded.style_codes, CPU)
    assert engine.dtype == torch.float32


def test_a_device_that_gives_wrong_images_is_left_for_the_cpu(checkpoint):
    loaded, probe, offsets = load_checkpoint(checkpoint), precision._probe, iter([0, 3, 3])
    with (
        mock.patch.object(precision, "_probe", lambda *args: probe(*args) + next(offsets)),
        pytest.warns(UserWarning, match="using the CPU"),
    ):
        precision.checked_engine(loaded.synthesizer, loaded.style_codes, CPU)


def test_a_forced_gpu_backend_is_not_asked_for_the_cpus_images(checkpoint):
    loaded = load_checkpoint(checkpoint)
    with (
        backend("cuda"),
        mock.patch.object(precision, "copy", **{"deepcopy.side_effect": StopIteration}),
        pytest.raises(StopIteration),  # on the way to the card
    ):
        precision.checked_engine(loaded.synthesizer, loaded.style_codes, CPU)
    with backend("cuda"):
        sample_sheet(loaded.synthesizer, [np.zeros((8, 8), np.uint8)], loaded.style_codes[:1])


def test_a_device_that_fails_is_left_for_the_cpu(checkpoint):
    loaded = load_checkpoint(checkpoint)
    with pytest.warns(UserWarning, match="using the CPU and not meta, because it raised"):
        engine = precision.checked_engine(
            loaded.synthesizer, loaded.style_codes, torch.device("meta")
        )
    assert engine.device == CPU


def test_device_names(monkeypatch):
    assert choose_device("cpu") == CPU
    for name in ("gpu", "cuda:99"):
        with pytest.raises(InputError, match=f"no device '{name}'"):
            choose_device(name)
    with mock.patch.multiple(
        torch.cuda, is_available=lambda: True, device_count=lambda: 2, current_device=lambda: 1
    ):
        assert choose_device(None) == choose_device("cuda") == torch.device("cuda:1")
        monkeypatch.setenv("TORCHELASTIC_RUN_ID", "run")
        monkeypatch.setenv("LOCAL_RANK", "0")
        assert choose_device(None) == choose_device("cuda") == torch.device("cuda:0")
        monkeypatch.setenv("LOCAL_RANK", "2")
        assert choose_device("cpu") == CPU
        with pytest.raises(InputError, match="no device 'cuda:2'"):
            choose_device(None)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_card_gives_the_cpus_images():
    masks = [*draw_layouts(6), *draw_layouts(2, 50, 70), *draw_layouts(4, 256, 256)]
    on_card = GanBlot.load()
    assert on_card.engine.device.type == "cuda"
    assert on_card.engine.dtype == torch.float16
    expected = GanBlot.load(device="cpu").synthesize(masks)
    for ours, exact in zip(on_card.synthesize(masks), expected, strict=True):
        assert np.abs(ours.astype(int) - exact).max() <= 1
