"""A detector's ROC curves and score distributions, as one picture."""

from collections.abc import Mapping
from io import BytesIO

import numpy as np
from matplotlib.figure import Figure

from ganblot_fast.evaluation.detection.rates import Outcomes
from ganblot_fast.evaluation.detection.tiles import CONDITIONS

_LINES = dict(zip(CONDITIONS, ("-", "--", "-.", ":"), strict=True))
_BINS = 20


def plot_detector(by_condition: Mapping[str, Outcomes]) -> bytes:
    """A PNG, for outcomes that have scores."""
    figure = Figure(figsize=(12, 2.7), dpi=110, layout="constrained")
    roc, *panels = figure.subplots(1, 1 + len(CONDITIONS))
    roc.plot([0, 1], [0, 1], color="0.85")
    roc.set(title="ROC", xlabel="FPR", ylabel="TPR")
    for panel, (condition, outcomes) in zip(panels, by_condition.items(), strict=False):
        assert outcomes.scores is not None
        roc.plot(
            *outcomes.roc_curve(), _LINES[condition], color="black", linewidth=1.2, label=condition
        )
        bins = np.histogram_bin_edges(outcomes.scores, _BINS)
        for label, side in (("real", ~outcomes.is_synthetic), ("synthetic", outcomes.is_synthetic)):
            shares = np.histogram(outcomes.scores[side], bins)[0] / side.sum()
            panel.stairs(shares, bins, fill=True, alpha=0.55, label=label)
        panel.set(title=condition, xlabel="Score", ylim=(0, 1))
    for panel in panels[len(by_condition) :]:
        panel.set_axis_off()
    roc.legend(fontsize=8, frameon=False, loc="lower right")
    panels[0].legend(fontsize=8, frameon=False, loc="upper center")
    panels[0].set_ylabel("Share of the class")
    file = BytesIO()
    figure.savefig(file, format="png")
    return file.getvalue()
