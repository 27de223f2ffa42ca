import json

import pytest
import safetensors.torch
import torch
from workload import random_synthesizer

from ganblot_fast.errors import InputError
from ganblot_fast.model.checkpoint import BUNDLED, load_checkpoint, save_checkpoint
from ganblot_fast.model.config import PRESETS


def test_round_trip(tmp_path):
    model, codes = random_synthesizer(PRESETS["small"]), torch.randn(2, 512)
    save_checkpoint(tmp_path / "model", model, codes, 7)
    state = torch.get_rng_state()
    loaded = load_checkpoint(tmp_path / "model")
    assert torch.equal(state, torch.get_rng_state())
    assert loaded.synthesizer.config == model.config
    torch.testing.assert_close(loaded.synthesizer.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert torch.equal(loaded.style_codes, codes)


def test_the_bundled_checkpoint_is_small():
    assert load_checkpoint().synthesizer.config.name == "small"
    assert BUNDLED.stat().st_size < 10_000_000


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "damaged"),
        (lambda data: data[: len(data) // 2], "damaged"),
        (lambda data: data[:-99] + bytes([data[-99] ^ 1]) + data[-98:], "checksum"),
        (lambda data: data.replace(b"[20, 12, 7]", b"[20, 12, 8]"), "damaged"),
        (lambda data: safetensors.torch.save({"x": torch.ones(1)}), "not a GAN-Blot checkpoint"),
        (lambda data: safetensors.torch.save({}, {"ganblot": json.dumps({"format": 2})}), "newer"),
    ],
)
def test_a_damaged_file_is_named_in_one_line(checkpoint, tmp_path, damage, message):
    (tmp_path / "bad").write_bytes(damage(checkpoint.read_bytes()))
    with pytest.raises(InputError, match=f"bad: .*{message}[^\n]*$"):
        load_checkpoint(tmp_path / "bad")
