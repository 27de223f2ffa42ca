"""A distinct file name for each pair, which every common file system can hold."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePosixPath

from ganblot_fast.data.names import numbered_apart

_STEM_BYTES = 110  # two of them fit in a file name
_UNPORTABLE = re.compile(r'[\x00-\x1f\\:*?"<>|]|^\.')
_JOINT = re.compile("(?=__)")
_SPLIT_WORD = re.compile(
    "(?<![^-._ 0-9])(train(ing)?|test(ing)?|val(id|idation)?|dev|eval(uation)?)(?![^-._ 0-9])"
)


class FileNames:
    def __init__(self, masks: Sequence[str], styles: Sequence[str]) -> None:
        self.mask_stems, self.style_stems = list(_stems(masks)), list(_stems(styles))
        self._masks = set(map(_folded, self.mask_stems))
        self._styles = set(map(_folded, self.style_stems))

    def __call__(self, mask: int, style: int) -> str:
        first, second = self.mask_stems[mask], self.style_stems[style]
        if "_" in first and self._is_taken(_folded(first), _folded(second)):
            return f"images/pair-{mask + 1}-{style + 1}.png"  # every other name holds "__"
        return f"images/{first}__{second}.png"

    def split_word(self) -> str | None:
        """A word in the names from which Hugging Face would guess a split, such as "test"."""
        word = _SPLIT_WORD.search(" ".join(self.mask_stems + self.style_stems))
        return word[0] if word else None

    def _is_taken(self, mask: str, style: str) -> bool:
        """Whether a shorter mask gives this name too, as `a` with `b__c` does `a__b` with `c`."""
        name = f"{mask}__{style}"
        joints = (joint.start() for joint in _JOINT.finditer(f"{mask}_"))
        return any(name[:at] in self._masks and name[at + 2 :] in self._styles for at in joints)


def _stems(names: Iterable[str]) -> Iterator[str]:
    portable = (_UNPORTABLE.sub("_", PurePosixPath(name).stem) for name in names)
    short = (stem.encode()[:_STEM_BYTES].decode(errors="ignore") for stem in portable)
    return numbered_apart(short, _folded)


def _folded(name: str) -> str:
    """Many file systems ignore case, and how an accent is spelt."""
    return unicodedata.normalize("NFD", name).casefold()
