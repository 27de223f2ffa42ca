import pytest
import scipy.stats
import torch

from ganblot_fast import backend
from ganblot_fast.ops.noise import keyed_noise

KEYS = torch.tensor([[0, 0], [1, 0], [0, 1], [2**32 - 1, 2**31]])


def test_kernel_and_reference_give_the_same_bits(cpu):
    ours = keyed_noise(KEYS, 131, 77)
    with backend("reference"):
        assert torch.equal(ours, keyed_noise(KEYS, 131, 77))


def test_only_the_low_word_of_a_key_counts(any_backend):
    keys = torch.tensor([[2**40 + 1, -5]])
    assert torch.equal(keyed_noise(keys, 3, 4), keyed_noise(keys % 2**32, 3, 4))


@pytest.mark.parametrize("keys", [KEYS[:, :1], KEYS[:, 0], KEYS.int()])
def test_other_keys_are_refused(keys):
    with pytest.raises(ValueError, match=r"^keys "):
        keyed_noise(keys, 3, 4)


def test_a_pixel_depends_only_on_its_key_and_position():
    assert torch.equal(keyed_noise(KEYS[2:3], 5, 9), keyed_noise(KEYS, 40, 30)[2:3, :, :5, :9])


def test_noise_is_normal_and_uncorrelated():
    noise = keyed_noise(KEYS, 256, 256)
    assert scipy.stats.kstest(noise[0].flatten(), "norm").pvalue > 1e-3
    fields = torch.cat([noise, noise[:1].roll(1, 2), noise[:1].roll(1, 3)]).flatten(1)
    assert (fields.corrcoef() - torch.eye(6)).abs().max() < 0.02
