"""What files are called in tables and in output folders."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path


def name_within(path: Path, given: Path) -> Path:
    """Of a file found in the `given` folder, or given itself."""
    return path.relative_to(path.parent if path == given else given)


def numbered_apart(stems: Iterable[str], fold: Callable[[str], str]) -> Iterator[str]:
    """Stems that `fold` makes equal gain -2, -3 and so on."""
    last_number: dict[str, int] = {}  # Thousands of files may share a name.
    for stem in stems:
        unique = stem
        while fold(unique) in last_number:
            last_number[fold(stem)] += 1
            unique = f"{stem}-{last_number[fold(stem)]}"
        last_number[fold(unique)] = 1
        yield unique
