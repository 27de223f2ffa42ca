"""Output folders: never one that is in use, and written whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ganblot_fast.errors import InputError

LOCK_FILE = ".lock"


def check_unused(folder: Path, leftovers: Collection[str] = ()) -> None:
    """Refuses anything but a new or an empty folder."""
    if folder.exists() and (not folder.is_dir() or set(os.listdir(folder)).difference(leftovers)):
        raise InputError(f"{folder}: already exists and is not an empty folder; choose another")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make the folder, and keep a second command out. The system frees a killed holder's lock."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / LOCK_FILE).acquire(blocking=False)
    except Timeout as error:
        raise InputError(f"{folder}: another command is writing to this folder") from error
    with lock:
        yield


@contextmanager
def staged_folder(out: str | Path) -> Iterator[Path]:
    """Yield a hidden sibling folder that becomes `out` on success and is removed otherwise."""
    target = Path(out).resolve()
    staging = target.parent / f".{target.name}.partial-{uuid.uuid4().hex[:8]}"
    try:
        check_unused(Path(out))
        if target == Path.cwd():  # Replacing it would strand the user's shell.
            raise InputError(f"{out}: is the current folder; name a new folder inside it")
        staging.mkdir(parents=True)
        yield staging
        if target.exists():
            target.rmdir()  # Windows does not rename onto an empty folder.
        staging.rename(target)
    except OSError as error:
        raise InputError(f"{out}: cannot be written ({error.strerror or error})") from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)
