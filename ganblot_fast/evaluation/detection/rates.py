"""A detector's rates and curves, with intervals over sources."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ganblot_fast.evaluation.intervals import Estimate, estimate, resampled_weights

_LOW_FPR = 0.01


@dataclass(frozen=True)
class Outcomes:
    """Images of both classes, and what one detector said of them."""

    is_synthetic: np.ndarray
    flagged: np.ndarray
    scores: np.ndarray | None
    sources: Sequence[str]

    def rates(self) -> dict[str, Estimate]:
        ranks = None if self.scores is None else _ranks(self.scores)
        resampled = [
            self._rates(weights, ranks)
            for weights in resampled_weights(self.sources)
            if weights[self.is_synthetic].any() and weights[~self.is_synthetic].any()
        ]
        return {
            name: estimate(value, [rates[name] for rates in resampled])
            for name, value in self._rates(np.ones(len(self.flagged)), ranks).items()
        }

    def roc_curve(self) -> tuple[np.ndarray, np.ndarray]:
        """FPR and TPR at each threshold."""
        assert self.scores is not None
        ranks, synthetic = _ranks(self.scores), self.is_synthetic
        return _share_from_top(ranks, ~synthetic), _share_from_top(ranks, synthetic)

    def _rates(self, weights: np.ndarray, ranks: np.ndarray | None) -> dict[str, float]:
        synthetic, real = weights * self.is_synthetic, weights * ~self.is_synthetic
        tpr, fpr = (side @ self.flagged / side.sum() for side in (synthetic, real))
        rates = {"tpr": tpr, "fpr": fpr, "balanced_accuracy": (tpr + 1 - fpr) / 2}
        if ranks is not None:
            # scikit-learn's curve sorts and checks its input anew, too slowly for a bootstrap.
            tprs, fprs = (_share_from_top(ranks, side) for side in (synthetic, real))
            rates["auc"] = np.diff(fprs) @ (tprs[1:] + tprs[:-1]) / 2
            rates["tpr_at_1_percent_fpr"] = tprs[fprs <= _LOW_FPR].max()
        return rates


def _ranks(scores: np.ndarray) -> np.ndarray:
    """From 1, highest first. Ties share a rank."""
    return np.unique(-scores, return_inverse=True)[1] + 1


def _share_from_top(ranks: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.bincount(ranks, weights).cumsum() / weights.sum()
