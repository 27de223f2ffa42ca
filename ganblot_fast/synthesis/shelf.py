"""Decoded inputs wait in a temporary file, so that their number does not set the memory."""

import math
import threading
import weakref
from collections.abc import Iterable
from tempfile import SpooledTemporaryFile, gettempdir

import numpy as np

from ganblot_fast.data.provenance import content_hash
from ganblot_fast.errors import InputError

_BYTES_IN_MEMORY = 4 << 20


class Shelf:
    """Arrays of one dtype, by number. Each file is decoded once, and cannot change mid-job."""

    def __init__(self, arrays: Iterable[np.ndarray] = ()) -> None:
        self.shapes: list[tuple[int, ...]] = []
        self.hashes: list[str] = []
        self._offsets = [0]
        self._file = SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)
        for array in arrays:
            self.append(array)

    def __len__(self) -> int:
        return len(self.shapes)

    def __getitem__(self, number: int) -> np.ndarray:
        shape, (start, stop) = self.shapes[number], self._offsets[number : number + 2]
        with self._lock:
            self._file.seek(start)
            stored = np.frombuffer(self._file.read(stop - start), np.uint8)
        is_packed = self._dtype.kind == "b"
        values = np.unpackbits(stored, count=math.prod(shape)) if is_packed else stored
        return values.view(self._dtype).reshape(shape)

    def append(self, array: np.ndarray) -> int:
        """Returns its number."""
        data = (np.packbits(array) if array.dtype == bool else array).tobytes()
        try:
            with self._lock:
                self._file.seek(self._offsets[-1])
                self._offsets.append(self._offsets[-1] + self._file.write(data))
                self._file.flush()
        except OSError as error:
            raise InputError(
                f"{gettempdir()}: cannot hold the decoded inputs ({error.strerror}); "
                "set TMPDIR to another folder"
            ) from error
        self._dtype = array.dtype
        self.shapes.append(array.shape)
        self.hashes.append(content_hash(array))
        return len(self) - 1
