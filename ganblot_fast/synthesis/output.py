"""A folder that holds one job, and in which only whole files have their final names."""

import json
import os
import shutil
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ganblot_fast.data.folders import check_unused, locked
from ganblot_fast.errors import InputError
from ganblot_fast.model.processes import Processes

_RECORD, _PARTIAL = "job.json", ".partial"


class Output:
    def __init__(self, path: Path, processes: Processes) -> None:
        """Refuses a folder that holds anything but a job. Writes nothing yet."""
        self.path, self._processes = path, processes
        self._drafts = f"{path}/{_PARTIAL}/{uuid.uuid4().hex}"
        if processes.rank == 0 and not (path / _RECORD).is_file():
            check_unused(path)

    @contextmanager
    def claimed(self, record: dict[str, Any]) -> Iterator[None]:
        """Hold the folder for the job that `record` identifies. Every process must enter."""
        try:
            if self._processes.rank > 0:
                self._processes.barrier()
                self._check_shared(record)
                yield
                return
            with locked(self.path), self._prepared(record):
                self._processes.barrier()
                yield
        except OSError as error:
            raise InputError(
                f"{self.path}: cannot be written ({error.strerror or error}); "
                "once it can, the same command finishes the job"
            ) from error

    def has(self, name: str) -> bool:
        try:
            return os.stat(f"{self.path}/{name}").st_size > 0  # a power cut can leave empty files
        except FileNotFoundError:
            return False

    def add(self, name: str, write: Callable[[str], object]) -> None:
        """Have `write` fill a hidden file, which then takes the name."""
        draft = f"{self._drafts}-{threading.get_ident()}"
        write(draft)
        os.replace(draft, f"{self.path}/{name}")

    @contextmanager
    def _prepared(self, record: dict[str, Any]) -> Iterator[None]:
        is_new = not (self.path / _RECORD).exists()
        if not is_new and (changed := self._differences(record)):
            raise InputError(
                f"{self.path}: holds another job, which differs in its {changed}; choose another"
            )
        (self.path / _PARTIAL).mkdir(exist_ok=True)
        try:
            if is_new:
                self.add(_RECORD, lambda file: Path(file).write_text(json.dumps(record, indent=1)))
            (self.path / "images").mkdir(exist_ok=True)
            yield
        finally:
            shutil.rmtree(self.path / _PARTIAL, ignore_errors=True)
            if is_new:  # A job that failed before its first image leaves the folder free.
                with suppress(OSError):
                    (self.path / "images").rmdir()
                    (self.path / _RECORD).unlink()

    def _check_shared(self, record: dict[str, Any]) -> None:
        process = f"process {self._processes.rank + 1}"
        if not self.has(_RECORD):
            raise InputError(f"{self.path}: must be a folder that {process} shares with the first")
        if changed := self._differences(record):
            raise InputError(f"{process} differs from the first in its {changed}")

    def _differences(self, record: dict[str, Any]) -> str:
        try:
            stored = dict(json.loads((self.path / _RECORD).read_bytes()))
        except (TypeError, ValueError) as error:
            raise InputError(f"{self.path / _RECORD}: is damaged, or is not a job") from error
        return ", ".join(key for key, value in record.items() if stored.get(key) != value)
