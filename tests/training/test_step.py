import copy

import numpy as np
import pytest
import torch

from ganblot_fast.model.config import PRESETS
from ganblot_fast.training import losses
from ganblot_fast.training.initial import new_synthesizer
from ganblot_fast.training.settings import Settings
from ganblot_fast.training.step import Trainer
from ganblot_fast.training.styles import build_pool
from ganblot_fast.training.windows import WindowSampler


@pytest.fixture(scope="module")
def pool(corpus, style_encoder):
    return build_pool(corpus, 2, style_encoder, np.random.default_rng(0), lambda _: None)


@pytest.fixture
def sampler(pool):
    return WindowSampler(pool, 32, np.random.default_rng(0))


@pytest.fixture
def trainer(pool, style_encoder, texture_encoder):
    torch.manual_seed(0)
    synthesizer = new_synthesizer(PRESETS["small"], pool.codes)
    return Trainer(synthesizer, style_encoder, texture_encoder, Settings(code_interval=50))


def test_every_weight_learns_and_the_losses_fall(trainer, sampler):
    networks = (trainer.synthesizer, trainer.averaged, trainer.segmentor, trainer.discriminator)
    before = copy.deepcopy(networks)
    history = [trainer.step(*sampler.draw(2)) for _ in range(100)]
    for old, new in zip(before, networks, strict=True):
        unmoved = {n for n, w in new.named_parameters() if torch.equal(w, old.get_parameter(n))}
        # The last bias cancels in a relativistic loss.
        assert unmoved <= ({"layers.7.bias"} if new is trainer.discriminator else set())
    for name in ("real_band", "band", "reconstruction", "histogram"):
        values = [terms[name] for terms in history]
        assert np.mean(values[-20:]) < 0.8 * np.mean(values[:10]), name
    assert [n for n, terms in enumerate(history) if terms["code"]] == [0, 50]
    assert all(w.grad is None for w in trainer.style_encoder.parameters())


def test_the_discriminator_minimises_the_pairing_loss_with_r1_and_r2(trainer, sampler):
    pairs, styles = sampler.draw(2)
    # A new synthesizer draws flat grey.
    images = [styles.images.clone().requires_grad_(), torch.zeros_like(pairs.images)]
    scores = [trainer.discriminator(x.requires_grad_()) for x in images]
    r1, r2 = map(losses.gradient_penalty, scores, images)
    weight = trainer.settings.penalty_weight * trainer.settings.penalty_interval
    expected = -(scores[0] - scores[1]).sigmoid().log().mean() + weight * (r1 + r2)
    assert trainer.step(pairs, styles)["discriminator"] == pytest.approx(expected.item(), rel=1e-4)


def test_a_non_finite_loss_changes_no_weight_of_the_synthesizer(trainer, sampler):
    pairs, styles = sampler.draw(2)
    before = copy.deepcopy(trainer.synthesizer.state_dict())
    with pytest.raises(FloatingPointError, match="step 1"):
        trainer.step(pairs._replace(images=pairs.images * torch.nan), styles)
    for network in (trainer.synthesizer, trainer.averaged):
        torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)
