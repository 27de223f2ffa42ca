"""Shows how a run is doing: sample sheets, validation metrics and loss curves, in TensorBoard."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean

import numpy as np
from torch import Tensor

from ganblot_fast.data.bands import band_mask, mask_iou
from ganblot_fast.data.corpus import Sample
from ganblot_fast.data.provenance import save_labelled
from ganblot_fast.errors import InputError
from ganblot_fast.model.checkpoint import Checkpoint
from ganblot_fast.training.samples import fixed_images, sample_sheet

SAMPLES_FOLDER = "samples"
EVENTS_FOLDER = "tensorboard"
MOST_VALIDATION_STRIPS = 16
_STEPS_A_POINT = 16


def validate(
    checkpoint: Checkpoint, strips: Sequence[Sample], codes: Sequence[Tensor]
) -> dict[str, float]:
    """Each strip's style with the next strip's mask, with its own, and with an empty one."""
    scores = defaultdict(list)
    for strip, other, code in zip(strips, [*strips[1:], strips[0]], codes, strict=True):
        swapped, rebuilt, bare = (
            fixed_images(checkpoint.synthesizer, [mask], code)[0]
            for mask in (other.mask, strip.mask, np.zeros_like(strip.mask))
        )
        scores["band_iou"].append(mask_iou(band_mask(swapped), other.mask))
        scores["grey_error"].append(abs(np.median(swapped) - np.median(strip.image)))
        scores["resynthesis_error"].append(np.abs(rebuilt.astype(int) - strip.image).mean())
        scores["empty_masks_with_a_band"].append(bool(band_mask(bare).any()))
    return {name: fmean(values) for name, values in scores.items()}


def check_tensorboard() -> None:
    if not find_spec("tensorboard"):
        raise InputError("training needs TensorBoard; in the clone, run: pip install '.[train]'")


class Monitor:
    def __init__(self, folder: Path, steps_done: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._folder = folder
        # A killed run may have logged steps that are now done again.
        self._writer = SummaryWriter(folder / EVENTS_FOLDER, purge_step=steps_done + 1)
        self._recent: dict[str, list[float]] = defaultdict(list)
        self.losses: dict[str, float] = {}

    def add_losses(self, step: int, terms: Mapping[str, float]) -> None:
        for name, value in terms.items():
            self._recent[name].append(value)
        if step % _STEPS_A_POINT == 0:
            self._plot_losses(step)

    def add_checkpoint(
        self,
        step: int,
        checkpoint: Checkpoint,
        styles: Sequence[np.ndarray],
        metrics: Mapping[str, float],
    ) -> None:
        from tensorboard.compat.proto.summary_pb2 import Summary

        path = self._folder / SAMPLES_FOLDER / f"step_{step:07}.png"
        path.parent.mkdir(exist_ok=True)
        sheet = sample_sheet(checkpoint.synthesizer, styles, checkpoint.style_codes)
        save_labelled(path, sheet, {"checkpoint_sha256": checkpoint.sha256, "step": str(step)})
        # `add_image` would encode the pixels afresh, without their provenance label.
        png = Summary.Image(
            height=sheet.height, width=sheet.width, encoded_image_string=path.read_bytes()
        )
        summary = Summary(value=[Summary.Value(tag="samples", image=png)])
        self._writer._get_file_writer().add_summary(summary, step)
        for name, value in metrics.items():
            self._writer.add_scalar(f"validation/{name}", value, step)
        self._plot_losses(step)
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()

    def _plot_losses(self, step: int) -> None:
        for name, values in self._recent.items():
            self.losses[name] = fmean(values)
            self._writer.add_scalar(f"loss/{name}", self.losses[name], step)
        self._recent.clear()
