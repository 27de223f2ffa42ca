"""The images in a user's folder, and what is known of where they come from."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ganblot_fast.data import corpus
from ganblot_fast.data.images import find_images, read_grey
from ganblot_fast.data.provenance import read_label
from ganblot_fast.errors import InputError

_OWN_FOLDERS = (corpus.FORMAT_FILE, "job.json", "metrics.json")  # Of prepare, synth and eval.


def images_in(folder: Path) -> list[Path]:
    """As `find_images`, but without the sheets and masks in a folder that a command wrote."""
    is_own = any((folder / record).is_file() for record in _OWN_FOLDERS)
    has_images = (folder / corpus.IMAGES_FOLDER).is_dir()
    return find_images(folder / corpus.IMAGES_FOLDER if is_own and has_images else folder)


def read_real(path: Path) -> np.ndarray:
    if read_label(path)["digital_source_type"]:
        raise InputError(f"{path}: is given as real, but its metadata says that it is generated")
    return read_grey(path)


@contextmanager
def staged_file(out: Path) -> Iterator[Path]:
    """Yield a hidden path that becomes the new file `out` on success."""
    if out.exists():
        raise InputError(f"{out}: already exists; choose another name")
    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=out.parent) as scratch:
        yield Path(scratch, out.name)
        Path(scratch, out.name).rename(out)
