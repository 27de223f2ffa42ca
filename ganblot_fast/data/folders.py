"""Write an output folder whole or not at all."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ganblot_fast.errors import InputError


@contextmanager
def staged_folder(out: str | Path) -> Iterator[Path]:
    """Yield a hidden sibling folder that becomes `out` on success and is removed otherwise."""
    target = Path(out).resolve()
    staging = target.parent / f".{target.name}.partial-{uuid.uuid4().hex[:8]}"
    try:
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise InputError(f"{out}: already exists and is not an empty folder; choose another")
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
