import copy
import json
import shutil
import signal
import sys

import numpy as np
import pytest
import safetensors
import torch
import typer
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from typer.testing import CliRunner

from ganblot_fast.cli.train import train
from ganblot_fast.data.folders import locked
from ganblot_fast.errors import InputError
from ganblot_fast.model.checkpoint import load_checkpoint
from ganblot_fast.model.pixels import from_grey
from ganblot_fast.training import loop
from ganblot_fast.training.settings import Settings
from ganblot_fast.training.step import Trainer
from ganblot_fast.training.texture import TextureEncoder


@pytest.fixture(autouse=True)
def loaded_once(monkeypatch, style_encoder, texture_encoder):
    monkeypatch.setattr(loop, "StyleEncoder", lambda _: style_encoder)
    monkeypatch.setattr(loop, "TextureEncoder", lambda: texture_encoder)


def run(data, out, *options):
    app = typer.Typer()
    app.command()(train)
    quick = ["--steps", "2", "--batch", "1", "--crop-size", "32", "--copies", "2"]
    quick += ["--device", "cpu"]
    arguments = map(str, [data, "--out", out, *quick, *options])
    return CliRunner().invoke(app, list(arguments), catch_exceptions=False)


def saved_step(out):
    with safetensors.safe_open(out / "model.safetensors", "pt") as file:
        return json.loads(file.metadata()["ganblot"])["step"]


def before_step(monkeypatch, number, action):
    step = Trainer.step

    def patched(trainer, *batch):
        if trainer.steps_done + 1 == number:
            action(trainer)
        return step(trainer, *batch)

    monkeypatch.setattr(Trainer, "step", patched)


def test_a_run_writes_a_checkpoint_and_labelled_sheets(prepared, corpus, style_encoder, tmp_path):
    assert run(prepared, tmp_path / "run").exit_code == 0
    checkpoint = load_checkpoint(tmp_path / "run/model.safetensors")
    assert load_checkpoint(tmp_path / "run").sha256 == checkpoint.sha256
    with pytest.raises(InputError, match="is a run's state"):
        load_checkpoint(tmp_path / "run/state.safetensors")
    assert saved_step(tmp_path / "run") == 2
    codes = style_encoder([from_grey(torch.tensor(strip.image))[None] for strip in corpus])
    assert torch.cdist(checkpoint.style_codes, codes).amin(1).max() < 1e-2
    assert checkpoint.synthesizer.mapping.standardise(codes).abs().max() < 3
    with Image.open(tmp_path / "run/samples/step_0000002.png") as sheet:
        assert "trainedAlgorithmicMedia" in sheet.text["XML:com.adobe.xmp"]
        assert sheet.text["checkpoint_sha256"] == checkpoint.sha256
    assert json.loads((tmp_path / "run/settings.json").read_text())["crop_size"] == 32
    events = EventAccumulator(str(tmp_path / "run/tensorboard")).Reload()
    assert {"loss/band", "loss/code", "validation/band_iou"} <= set(events.Tags()["scalars"])
    assert [point.step for point in events.Scalars("validation/grey_error")] == [0, 2]
    assert b"trainedAlgorithmicMedia" in events.Images("samples")[-1].encoded_image_string


def test_a_run_is_extended_and_never_mixed_with_another(prepared, tmp_path):
    out, options = tmp_path / "run", ["--variant", "no-code", "--band-weight", 3]
    run(prepared, out, *options)
    stored = json.loads((out / "settings.json").read_text())
    assert (stored["code_weight"], stored["band_weight"]) == (0, 3)
    with pytest.raises(InputError, match=r"band weight 3\.0, not 1\.0; code weight 0\.0, not 0\.1"):
        run(prepared, out)
    other = shutil.copytree(prepared, tmp_path / "other")
    for path in other.glob("masks/*"):
        Image.open(path).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(path)
    with pytest.raises(InputError, match="other training data"):
        run(other, out, *options)
    with locked(out), pytest.raises(InputError, match="another command"):
        run(prepared, out, *options)
    assert json.loads((out / "settings.json").read_text()) == stored

    run(shutil.copytree(prepared, tmp_path / "moved"), out, *options, "--steps", 3)
    with pytest.raises(InputError, match="has 3 steps already"):
        run(prepared, out, *options)
    assert saved_step(out) == json.loads((out / "settings.json").read_text())["steps"] == 3
    (out / "state.safetensors").write_bytes((out / "state.safetensors").read_bytes()[:-9])
    with pytest.raises(InputError, match="damaged"):
        run(prepared, out, *options, "--steps", 4)
    (out / "state.safetensors").unlink()
    with pytest.raises(InputError, match="cannot resume"):
        run(prepared, out, *options, "--steps", 4)
    assert saved_step(out) == 3


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_run_on_a_card(prepared, style_encoder, texture_encoder, tmp_path, monkeypatch):
    # Copies, since training moves them to the card.
    monkeypatch.setattr(loop, "StyleEncoder", lambda _: copy.deepcopy(style_encoder))
    monkeypatch.setattr(loop, "TextureEncoder", lambda: copy.deepcopy(texture_encoder))
    assert run(prepared, tmp_path / "run", "--device", "cuda", "--steps", 64).exit_code == 0
    assert saved_step(tmp_path / "run") == 64  # enough to replay graphs


def test_the_seed_decides_the_weights(prepared, tmp_path):
    hashes = []
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        run(prepared, tmp_path / name, "--seed", seed)
        hashes.append(load_checkpoint(tmp_path / name / "model.safetensors").sha256)
    assert hashes[0] == hashes[1] != hashes[2]


def test_init_starts_from_a_checkpoint_of_the_same_preset(prepared, tmp_path):
    run(prepared, tmp_path / "first")
    first = tmp_path / "first/model.safetensors"
    run(prepared, tmp_path / "second", "--init", first, "--seed", 5)
    old, new = (
        load_checkpoint(path).synthesizer.state_dict()
        for path in (first, tmp_path / "second/model.safetensors")
    )
    assert 0 < max((new[name] - old[name]).abs().max() for name in old) < 0.01
    assert torch.equal(new["mapping.code_mean"], old["mapping.code_mean"])
    with pytest.raises(InputError, match="is 'small', not 'base'"):
        run(prepared, tmp_path / "third", "--init", first, "--preset", "base")
    with pytest.raises(InputError, match="holds a run with init"):
        run(prepared, tmp_path / "second", "--init", tmp_path / "another", "--seed", 5)
    first.unlink()
    run(prepared, tmp_path / "second", "--init", first, "--seed", 5, "--steps", 3)
    assert saved_step(tmp_path / "second") == 3


def test_ctrl_c_finishes_the_step_and_saves(prepared, tmp_path, monkeypatch):
    handler = signal.getsignal(signal.SIGINT)
    before_step(monkeypatch, 2, lambda _: signal.raise_signal(signal.SIGINT))
    result = run(prepared, tmp_path / "run", "--steps", 4)
    assert result.exit_code == 130 and "2 of 4 steps" in result.output
    assert saved_step(tmp_path / "run") == 2
    assert signal.getsignal(signal.SIGINT) is handler


def test_divergence_leaves_the_last_good_checkpoint(prepared, tmp_path, monkeypatch):
    before_step(monkeypatch, 4, lambda t: t.synthesizer.convs[0].bias.data.fill_(torch.nan))
    settings = Settings(steps=6, batch=1, crop_size=32, copies=1, save_interval=2)
    with pytest.raises(InputError, match=r"not finite at step 4; .*model\.safetensors"):
        loop.train_model(prepared, tmp_path / "run", settings, device="cpu")
    assert saved_step(tmp_path / "run") == 2
    assert len(load_checkpoint(tmp_path / "run/model.safetensors").style_codes)


def test_weights_that_are_not_finite_are_never_saved(prepared, tmp_path, monkeypatch):
    before_step(monkeypatch, 2, lambda t: t.averaged.convs[0].bias.fill_(torch.inf))
    with pytest.raises(InputError, match="weights are not finite at step 2"):
        run(prepared, tmp_path / "run", "--save-interval", 1, "--variant", "no-code")
    assert saved_step(tmp_path / "run") == 1


def test_another_run_is_never_overwritten(prepared, tmp_path):
    (tmp_path / "model.safetensors").write_text("precious")
    with pytest.raises(InputError, match="already exists"):
        run(prepared, tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--preset", "huge"], "unknown preset 'huge'"),
        (["--steps", 0], "steps must be from 1"),
        (["--batch", -1], "batch must be from 1"),
        (["--seed", 2**64], "seed must be from 0"),
        (["--crop-size", 8], "crop size must be from 16"),
        (["--band-weight", "nan"], "band weight must be from 0"),
        (["--variant", "cyclegan"], "unknown variant 'cyclegan'"),
        (["--variant", "stylegan2-j", "--adversarial-weight", 0], "nothing to learn"),
        (["--init", "missing.safetensors"], "no such checkpoint"),
    ],
)
def test_a_bad_option_writes_nothing(prepared, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        run(prepared, tmp_path / "run", *options)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("pixels", "message"),
    [(np.zeros((40, 40)), "no kept crop .* has a band"), (np.eye(9, 40), "under 16 pixels")],
)
def test_unusable_crops_write_nothing(prepared, tmp_path, pixels, message):
    data = shutil.copytree(prepared, tmp_path / "data")
    for path in (*data.glob("images/*"), *data.glob("masks/*")):
        Image.fromarray(255 * pixels.astype(np.uint8)).save(path)
    with pytest.raises(InputError, match=message):
        run(data, tmp_path / "run")
    assert list(tmp_path.iterdir()) == [data]


def test_a_missing_vgg_writes_nothing(prepared, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "TextureEncoder", TextureEncoder)
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(InputError, match="cannot load vgg16"):
        run(prepared, tmp_path / "run")
    assert not any(tmp_path.iterdir())
