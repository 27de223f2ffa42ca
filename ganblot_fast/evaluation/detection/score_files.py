"""Read any detector's scores or verdicts from a CSV file."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ganblot_fast.data.images import IMAGE_SUFFIXES
from ganblot_fast.data.names import name_within
from ganblot_fast.data.sources import comparable
from ganblot_fast.data.tables import read_numbered_rows, write_csv
from ganblot_fast.errors import InputError
from ganblot_fast.evaluation.folders import images_in, staged_file

_SAYS_SYNTHETIC = dict.fromkeys(
    ("synthetic", "generated", "ai-generated", "ai", "fake", "yes", "true", "1"), True
) | dict.fromkeys(("real", "authentic", "pristine", "no", "false", "0"), False)
_CONVERT = "'ganblot detect score --csv'"


@dataclass(frozen=True)
class Judgement:
    score: float | None  # Higher for synthetic. None from a detector that gives only verdicts.
    is_synthetic: bool

    def row(self) -> dict[str, float | str | None]:
        return {"score": self.score, "verdict": "synthetic" if self.is_synthetic else "real"}


@dataclass(frozen=True)
class Scale:
    """How to read a column of scores. By default they are probabilities of being synthetic."""

    column: str | None = None
    threshold: float | None = None
    low_is_synthetic: bool = False

    def __post_init__(self) -> None:
        if self.threshold is not None and not math.isfinite(self.threshold):
            raise InputError(f"the threshold must be a finite number, not {self.threshold}")


def read_judgements(path: Path, files: Sequence[str], scale: Scale) -> dict[str, Judgement]:
    """By the name in `files`, for those that the table judges."""
    column = (scale.column or "score").strip().lower()
    rows = read_numbered_rows(path, ("file", column) if scale.column else ("file",))
    if not any(row.get(column) or row.get("verdict") for row in rows.values()):
        raise InputError(
            f"{path}: has no column '{column}' or 'verdict' with values; give {_CONVERT} a --column"
        )
    names = _Names(files)
    judgements: dict[str, Judgement] = {}
    for line, row in rows.items():
        try:
            file = names.find(row["file"])
            judgement = _judgement(row.get(column, ""), row.get("verdict", ""), scale)
            if judgement and judgements.setdefault(file, judgement) != judgement:
                raise ValueError(f"{file} is also on an earlier line, with another result")
        except ValueError as error:
            raise InputError(f"{path}, line {line}: {error}") from error
    if len({judgement.score is None for judgement in judgements.values()}) > 1:
        raise InputError(f"{path}: only some rows have a score; give one to all, or to none")
    return judgements


def convert_scores(table: Path, folder: Path, out: Path, scale: Scale) -> list[str]:
    """Write `table` with the columns file, score and verdict. Returns the images that it lacks."""
    files = [name_within(path, folder).as_posix() for path in images_in(folder)]
    judgements = read_judgements(table, files, scale)
    with staged_file(out) as file:
        write_csv(file, ({"file": name, **judgements[name].row()} for name in sorted(judgements)))
    return [name for name in files if name not in judgements]


class _Names:
    """Another tool may give the whole path, only the name, or the name without its suffix."""

    def __init__(self, files: Iterable[str]) -> None:
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        self._by_path: dict[tuple[str, ...], list[str]] = defaultdict(list)
        self._by_ending: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for file in files:
            path = PurePosixPath(comparable(file))
            self._by_stem[path.stem].append(file)
            self._by_path[path.parts].append(file)
            for ending in _endings(path):
                self._by_ending[ending].append(file)

    def find(self, name: str) -> str:
        given = PurePosixPath(comparable(name))
        closest_first = (
            self._by_path.get(given.parts),
            self._by_ending.get(given.parts),
            *map(self._by_path.get, _endings(given)),
            self._by_stem.get(given.stem if given.suffix in IMAGE_SUFFIXES else given.name),
        )
        found = next(filter(None, closest_first), None)
        if not found:
            raise ValueError(f"'{name}' is none of the images")
        if len(found) > 1:
            raise ValueError(f"'{name}' could be {' or '.join(found)}")
        return found[0]


def _endings(path: PurePosixPath) -> list[tuple[str, ...]]:
    """The path without its first folder, its first two, and so on."""
    return [path.parts[start:] for start in range(1, len(path.parts))]


def _judgement(score_text: str, verdict: str, scale: Scale) -> Judgement | None:
    score = _number(score_text) if score_text else None
    if score is not None and (not verdict or scale.threshold is not None):
        if scale.threshold is None and not 0 <= score <= 1:
            raise ValueError(
                f"the score {score_text} is not from 0 to 1; give {_CONVERT} a --threshold"
            )
        threshold = 0.5 if scale.threshold is None else scale.threshold
        if score_text.endswith("%") and threshold > 1:
            raise ValueError(
                f"{score_text} is read as {score:g}, so give the --threshold as {threshold / 100:g}"
            )
        is_synthetic = score <= threshold if scale.low_is_synthetic else score >= threshold
    elif not verdict:
        return None
    elif verdict.casefold() in _SAYS_SYNTHETIC:
        is_synthetic = _SAYS_SYNTHETIC[verdict.casefold()]
    else:
        raise ValueError(f"the verdict '{verdict}' is unknown; use synthetic or real")
    return Judgement(-score if score and scale.low_is_synthetic else score, is_synthetic)


def _number(text: str) -> float:
    try:
        value = float(text.removesuffix("%").replace(",", ".").replace("−", "-"))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"the score '{text}' is not a number")
    return value / 100 if text.endswith("%") else value
