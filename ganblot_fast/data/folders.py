"""Output folders: never one that is in use, and written whole or not at all."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ganblot_fast.errors import InputError


def check_unused(folder: Path) -> None:
    """Refuses anything but a new or an empty folder. Hidden files, such as macOS's, may stay."""
    if folder.exists() and (not folder.is_dir() or any(folder.glob("[!.]*"))):
        raise InputError(f"{folder}: already exists and is not an empty folder; choose another")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make the folder, and keep a second command out. The system frees a killed holder's lock."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout as error:
        raise InputError(f"{folder}: another command is writing to this folder") from error
    with lock:
        yield


@contextmanager
def staged_folder(out: str | Path) -> Iterator[Path]:
    """Yield a hidden folder whose contents become `out`'s on success, and are removed otherwise."""
    target = Path(out).resolve()
    # A folder that exists is kept: it has its own permissions, and may be a mount or a shell's.
    home = target if target.is_dir() else target.parent
    staging = home / f".{target.name}.partial-{uuid.uuid4().hex[:8]}"
    try:
        check_unused(Path(out))
        staging.mkdir(parents=True)
        yield staging
        check_unused(Path(out))  # Another command may have come first.
        if target.exists():
            for entry in list(staging.iterdir()):
                entry.rename(target / entry.name)
        else:
            staging.rename(target)
    except OSError as error:
        raise InputError(f"{out}: cannot be written ({error.strerror or error})") from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)
