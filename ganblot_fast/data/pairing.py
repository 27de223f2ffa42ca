"""Match a user's mask files to their scans by name."""

from collections.abc import Sequence
from pathlib import Path

from ganblot_fast.data.sources import comparable
from ganblot_fast.errors import InputError


def match_masks(scans: Sequence[Path], masks: Sequence[Path]) -> dict[Path, Path]:
    """The mask of each scan that has one. A mask has its scan's stem, perhaps with a suffix."""
    by_stem: dict[str, list[Path]] = {}
    for scan in scans:
        by_stem.setdefault(comparable(scan.stem), []).append(scan)
    matches: dict[Path, Path] = {}
    for mask in masks:
        scan = _scan_of(mask, by_stem)
        if matches.setdefault(scan, mask) != mask:
            raise InputError(f"{scan}: has two masks, {matches[scan]} and {mask}")
    return matches


def _scan_of(mask: Path, by_stem: dict[str, list[Path]]) -> Path:
    stem = comparable(mask.stem)
    # Cut only between words, so that gel10_mask never goes to gel1.
    prefixes = [stem[:end] for end in range(len(stem), 0, -1) if not stem[end : end + 1].isalnum()]
    scans = next((by_stem[prefix] for prefix in prefixes if prefix in by_stem), [])
    if not scans:
        raise InputError(f"{mask}: this mask's name does not start with the name of any scan")
    in_like_folder = [scan for scan in scans if scan.parent.name == mask.parent.name]
    if len(in_like_folder or scans) > 1:
        raise InputError(f"{mask}: this mask could belong to {' or '.join(map(str, scans))}")
    return (in_like_folder or scans)[0]
