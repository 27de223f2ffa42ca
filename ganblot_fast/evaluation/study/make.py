"""`ganblot study make`: a page that shows shuffled images, and the key that it never sees."""

import secrets
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from io import BytesIO
from itertools import islice
from pathlib import Path
from random import Random

import numpy as np

from ganblot_fast.data.corpus import FORMAT_FILE, kept_rows
from ganblot_fast.data.folders import staged_folder
from ganblot_fast.data.names import name_within
from ganblot_fast.data.provenance import read_label
from ganblot_fast.data.strips import read_style
from ganblot_fast.errors import InputError
from ganblot_fast.evaluation.blind import save_blind
from ganblot_fast.evaluation.folders import images_in, read_real
from ganblot_fast.evaluation.pages import write_page
from ganblot_fast.evaluation.records import write_record
from ganblot_fast.evaluation.streams import check_distinct

FORMAT_VERSION = 1
PAGE, KEY = "study.html", "key.json"
_SMALLEST, _LARGEST = (32, 128), (256, 512)  # Of what is shown.


@dataclass(frozen=True)
class Item:
    strip: np.ndarray
    key: dict[str, object]


def make_study(
    real: Mapping[str, Path], synthetic: Mapping[str, Path], out: Path, each: int, seed: int | None
) -> list[str]:
    """Write `out` whole or not at all, and return a summary."""
    check_distinct([*real, *synthetic])
    # With a known seed, the order alone would give the key away.
    seed = secrets.randbits(48) if seed is None else seed
    random, items, summary = Random(seed), [], []
    rejected = _rejected(real.values())
    with staged_folder(out) as folder:
        for method, path in {**real, **synthetic}.items():
            # The wider half of a sample, since all are cut to the size of the smallest.
            sample = islice(_items(method, path, method in real, rejected, random), 2 * each)
            chosen = sorted(sample, key=lambda item: -item.strip.shape[1])[:each]
            if not chosen:
                raise InputError(f"{path}: has no crop of {_SMALLEST[1]}×{_SMALLEST[0]} or more")
            items += chosen
            summary.append(f"{method}: {len(chosen)} images")
        random.shuffle(items)
        height, width = np.min([_LARGEST, *(item.strip.shape for item in items)], axis=0).tolist()
        pictures = [_middle_as_png(item.strip, height, width) for item in items]
        study = secrets.token_hex(8)
        key = {"study": study, "seed": seed, "images": [item.key for item in items]}
        write_record(folder / KEY, FORMAT_VERSION, key)
        write_page(
            folder / PAGE, "study.html", study=study, version=FORMAT_VERSION, pictures=pictures
        )
    return [
        *summary,
        f"Each is cut to {width}×{height}. Send {out / PAGE} to raters, and keep {out / KEY}.",
    ]


def _rejected(folders: Iterable[Path]) -> set[Path | str]:
    """Prepared crops that are not kept, by path and name. Neither class may show their faults."""
    crops: list[Path] = []
    for folder in folders:
        if (folder / FORMAT_FILE).is_file():
            kept = {row["file"] for row in kept_rows(folder)}
            crops += [path for path in images_in(folder) if path.name not in kept]
    return {*crops, *(path.name for path in crops)}


def _items(
    method: str, folder: Path, is_real: bool, rejected: set[Path | str], random: Random
) -> Iterator[Item]:
    files = images_in(folder)
    for path in random.sample(files, len(files)):
        label = read_label(path)
        if rejected & {path, label["mask"], label["style"]}:
            continue
        strip = read_style(read_real(path) if is_real else path)
        if strip.shape[0] >= _SMALLEST[0] and strip.shape[1] >= _SMALLEST[1]:
            origin = {"origin": name_within(path, folder).as_posix(), **label}
            yield Item(strip, {"method": method, "is_real": is_real, **origin})


def _middle_as_png(strip: np.ndarray, height: int, width: int) -> bytes:
    top, left = (strip.shape[0] - height) // 2, (strip.shape[1] - width) // 2
    file = BytesIO()
    save_blind(file, strip[top : top + height, left : left + width])
    return file.getvalue()
