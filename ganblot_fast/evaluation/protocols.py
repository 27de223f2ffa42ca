"""Run protocols P1 to P3 for our model, the flat grey floor and other methods."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ganblot_fast.data.bands import band_mask, mask_iou
from ganblot_fast.data.images import read_grey
from ganblot_fast.data.provenance import save_labelled
from ganblot_fast.data.sheet import spread
from ganblot_fast.evaluation.cases import Case, Cases
from ganblot_fast.evaluation.lpips import Lpips
from ganblot_fast.evaluation.measures import control, fidelity
from ganblot_fast.evaluation.rivals import Rival
from ganblot_fast.evaluation.unpaired import MOST_IMAGES, ImageSet
from ganblot_fast.progress import tracked

OURS, FLOOR = "GAN-Blot", "Flat grey"
CASES_FOLDER, IMAGES_FOLDER = "cases", "images"
_SHOWN_RESYNTHESES = 8
_AT_ONCE = 16


class Generator(Protocol):
    checkpoint_hash: str

    def synthesize(self, masks: Any, styles: Any, seed: int) -> list[np.ndarray]: ...

    def stream(
        self, masks: Any, styles: Any, seed: int, *, paired: bool
    ) -> Iterable[tuple[int, int, np.ndarray]]: ...


@dataclass
class Method:
    rows: list[dict[str, Any]] = field(default_factory=list)
    image_set: ImageSet = field(default_factory=ImageSet)
    shown: dict[str, np.ndarray] = field(default_factory=dict)  # By case, for the report.


class Benchmark:
    def __init__(
        self, model: Generator, rivals: Mapping[str, Rival], lpips: Lpips, folder: Path, seed: int
    ) -> None:
        self._model, self._rivals, self._lpips = model, rivals, lpips
        self._folder, self._seed = folder, seed
        self.methods = {name: Method() for name in (OURS, *rivals, FLOOR)}
        self.real = ImageSet()
        self.shown_resyntheses: list[Case] = []
        (folder / IMAGES_FOLDER).mkdir()

    def run_grid(self, grid: Sequence[Sequence[Case]]) -> None:
        masks, styles = [row[0].mask for row in grid], [case.style.image for case in grid[0]]
        generated = self._model.synthesize(masks, styles, self._seed)
        for cases, ours in tracked(zip(grid, generated, strict=True), "P1, P2", len(grid)):
            for case, image in zip(cases, ours, strict=True):
                self._write(case, image)
            by_method = {OURS: list(ours)}
            for name, rival in self._rivals.items():
                if rival.has_grid:
                    by_method[name] = [rival.read(case) for case in cases]
            for name, images in by_method.items():
                for case, image, row in zip(cases, images, control(cases, images), strict=True):
                    self.methods[name].rows.append(case.row() | row)
                    self.methods[name].shown[case.name] = image

    def run_resyntheses(self, cases: Cases) -> None:
        shown, pooled = (spread(range(cases.count), n) for n in (_SHOWN_RESYNTHESES, MOST_IMAGES))
        remade = self._remade(cases.resyntheses())
        for number, (case, ours) in enumerate(tracked(remade, "P3", cases.count)):
            target = case.style.image
            self._write(case, ours)
            images = {OURS: ours, FLOOR: _flat(case)}
            images |= {name: rival.read(case) for name, rival in self._rivals.items()}
            distances, features = self._lpips.measure([target, *images.values()])
            for (name, image), lpips, feature in zip(
                images.items(), distances[1:], features[1:], strict=True
            ):
                method, iou = self.methods[name], mask_iou(band_mask(image), case.mask)
                method.rows.append(
                    case.row() | fidelity(image, target) | {"lpips": lpips, "iou": iou}
                )
                if number in pooled:
                    method.image_set.add(image, feature)
                if number in shown:
                    method.shown[case.name] = image
            if number in pooled:
                self.real.add(target, features[0])
            if number in shown:
                self.shown_resyntheses.append(case)

    def run_unpaired(self, name: str, files: Sequence[Path]) -> None:
        method = self.methods[name] = Method()
        for file in tracked(files, "Unpaired images"):
            image = read_grey(file)
            method.image_set.add(image, self._lpips.measure([image])[1][0])

    def _remade(self, cases: Iterator[Case]) -> Iterator[tuple[Case, np.ndarray]]:
        """Several at a time, at which CLIP is twice as fast."""
        while group := list(islice(cases, _AT_ONCE)):
            masks, styles = [case.mask for case in group], [case.style.image for case in group]
            blots = self._model.stream(masks, styles, self._seed, paired=True)
            images = {position: image for position, _, image in blots}
            yield from ((case, images[position]) for position, case in enumerate(group))

    def _write(self, case: Case, image: np.ndarray) -> None:
        case.write(self._folder / CASES_FOLDER)
        label = {"checkpoint_sha256": self._model.checkpoint_hash, "seed": str(self._seed)}
        save_labelled(self._folder / IMAGES_FOLDER / f"{case.name}.png", image, label | case.row())


def _flat(case: Case) -> np.ndarray:
    return np.full(case.mask.shape, round(np.median(case.style.image)), np.uint8)
