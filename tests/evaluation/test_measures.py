import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics
from torchmetrics.functional import image as torchmetrics

from ganblot_fast import backend
from ganblot_fast.data.corpus import Sample
from ganblot_fast.data.layouts import draw_layouts
from ganblot_fast.evaluation.cases import EMPTY_MASKS, REAL_MASKS, Case
from ganblot_fast.evaluation.detection.rates import Outcomes
from ganblot_fast.evaluation.detection.residuals import residual_features
from ganblot_fast.evaluation.intervals import caution, mean_over_sources
from ganblot_fast.evaluation.lpips import Lpips
from ganblot_fast.evaluation.measures import control, fidelity, grain
from ganblot_fast.evaluation.unpaired import ImageSet, squared_mmd
from ganblot_fast.ops import cpu_backend


@pytest.fixture
def pair(blot):
    return [blot(mask, 200, seed) for seed, mask in enumerate(draw_layouts(2, 37, 75))]


def test_fidelity_agrees_with_torchmetrics_and_a_worked_case(pair):
    a, b = (torch.tensor(image).double()[None, None] for image in pair)
    _, ssims = torchmetrics.structural_similarity_index_measure(
        a, b, data_range=255, return_full_image=True
    )
    measured = fidelity(*pair)
    assert measured["ssim"] == pytest.approx(ssims[..., 5:-5, 5:-5].mean().item(), abs=1e-6)
    assert measured["psnr"] == pytest.approx(torchmetrics.peak_signal_noise_ratio(a, b, 255).item())
    dark, light = np.full((16, 16), 10, np.uint8), np.full((16, 16), 61, np.uint8)
    assert fidelity(dark, light)["mse"] == 51**2
    assert fidelity(dark, light)["psnr"] == pytest.approx(20 * np.log10(5))
    assert fidelity(dark, dark) == {"mse": 0, "psnr": 100, "ssim": 1}


def test_lpips_agrees_with_torchmetrics_on_the_same_weights(pair, vgg_distance, monkeypatch):
    from torchvision.models.vgg import cfgs, make_layers

    ours, layers = vgg_distance(), make_layers(cfgs["D"])
    layers.load_state_dict(dict(zip(layers.state_dict(), ours.vgg.parameters(), strict=True)))
    monkeypatch.setattr(torchmetrics.lpips, "_get_tv_model_features", lambda *_: layers)
    a, b = (torch.tensor(image).expand(1, 3, -1, -1) / 255 for image in pair)
    expected = torchmetrics.learned_perceptual_image_patch_similarity(a, b, "vgg", normalize=True)
    distances, _ = ours.measure([*pair, pair[0]])
    assert expected > 0.1
    assert distances == pytest.approx([0, expected.item(), 0], abs=1e-4)


def test_lpips_needs_no_compiled_kernels(pair, vgg_distance, monkeypatch):
    expected, _ = vgg_distance().measure(pair)
    monkeypatch.setattr(cpu_backend, "_native", None)
    with backend("reference"):
        assert Lpips(torch.device("cpu")).measure(pair)[0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("deviation", [1, 3, 8])
def test_grain_is_the_noise_and_not_the_bands(blot, deviation):
    image = blot(draw_layouts(1, 128, 256)[0], 180, grain=deviation)
    assert grain(image) == pytest.approx(deviation, rel=0.08)


def test_control_tells_following_the_mask_from_copying_the_style(blot):
    mask, other = np.zeros((2, 64, 160), bool)
    mask[12:22, 20:60] = other[42:52, 90:130] = True
    style = Sample("style", "source", blot(other, 200), other)
    case = Case("case", REAL_MASKS, "mask", mask, style)
    follows, copies, darker = control([case] * 3, [blot(mask, 200), style.image, blot(mask, 170)])
    assert follows["iou"] > 0.9 and follows["copied_bands"] == 0 and follows["grey_error"] <= 1
    assert copies["iou"] == 0 and copies["copied_bands"] > 0.9 and copies["band_agreement"] == 0
    assert darker["grey_error"] == pytest.approx(30, abs=1)
    assert darker["band_agreement"] == pytest.approx(0.5, abs=0.03)
    empty = Case("case", EMPTY_MASKS, "mask", mask & False, style)
    rows = control([empty] * 2, [blot(empty.mask, 200), style.image])
    assert [row["band_found"] for row in rows] == [0, 1]


def test_unpaired_measures_in_worked_cases():
    real, generated = np.array([[0.0], [1]]), np.array([[3.0], [5]])
    kernel = np.exp(-(np.array([1, 2, 2, 5]) ** 2) / 2)
    assert squared_mmd(generated, real) == pytest.approx(kernel @ [1, 1, -1, -1])
    assert squared_mmd(real, real) == 0 and squared_mmd(generated[:1], real) is None
    dark, light = ImageSet(), ImageSet()
    dark.add(np.full((20, 20), 100, np.uint8), real[0])
    light.add(np.full((20, 50), 107, np.uint8), real[0])
    assert light.distances(dark)["grey_distance"] == pytest.approx(7)


def test_intervals_count_sources_and_not_images():
    values = np.random.default_rng(0).normal(size=200)
    sources = [str(number) for number in range(200)]
    once = mean_over_sources(values, sources)
    assert once["high"] - once["low"] == pytest.approx(2 * 1.96 * values.std() / 200**0.5, rel=0.1)
    assert mean_over_sources(np.tile(values, 5), sources * 5) == pytest.approx(once)
    assert mean_over_sources([1, 1, 4], list("aab")) == {"mean": 2, "low": 1, "high": 4}
    assert mean_over_sources([1, 3], ["a", "a"]) == {"mean": 2, "low": None, "high": None}
    assert "not a 95% interval" in caution(2)[0] and caution(10) == []


@settings(max_examples=20, deadline=None, derandomize=True)
@given(seed=st.integers(0, 999), count=st.integers(2, 400), decimals=st.integers(0, 3))
def test_rates_agree_with_scikit_learn(seed, count, decimals):
    truth = np.arange(count) % 3 == 0
    scores = np.random.default_rng(seed).normal(truth).round(decimals)
    outcomes = Outcomes(truth, scores > 0.5, scores, ["one"] * count)
    fprs, tprs, _ = metrics.roc_curve(truth, scores, drop_intermediate=False)
    np.testing.assert_allclose(outcomes.roc_curve(), (fprs, tprs))
    assert {name: rate["mean"] for name, rate in outcomes.rates().items()} == pytest.approx(
        {
            "tpr": metrics.recall_score(truth, scores > 0.5),
            "fpr": 1 - metrics.recall_score(~truth, scores <= 0.5),
            "balanced_accuracy": metrics.balanced_accuracy_score(truth, scores > 0.5),
            "auc": metrics.roc_auc_score(truth, scores),
            "tpr_at_1_percent_fpr": tprs[fprs <= 0.01].max(),
        }
    )


def test_residual_features_see_an_upsampler_s_checkerboard():
    noise = np.random.default_rng(0).normal(128, 3, (3, 64, 128))
    noise[2] += np.indices((64, 128)).sum(axis=0) % 2
    plain, other, checked = (residual_features(tile.round().astype(np.uint8)) for tile in noise)
    assert np.abs(checked - plain).max() > 2 * np.abs(other - plain).max()
    assert np.isfinite(residual_features(np.full((64, 128), 255, np.uint8))).all()
