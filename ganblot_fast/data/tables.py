"""CSV files that survive being opened and saved in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

from ganblot_fast.errors import InputError

# A spreadsheet runs a cell that starts like this. The apostrophe is here so that reading undoes it.
_NEEDS_APOSTROPHE = ("=", "+", "-", "@", "\t", "\r", "'")


def write_csv(path: str | Path, rows: Iterable[Mapping[str, Any]]) -> None:
    """Write rows under the first row's keys. Text that could run as a formula gains a `'`."""
    with open(path, "w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = None
        for row in rows:
            if writer is None:
                writer = csv.DictWriter(file, list(row))
                writer.writeheader()
            writer.writerow({column: _as_text(value) for column, value in row.items()})


def read_csv(path: str | Path, columns: Sequence[str] = ()) -> list[dict[str, str]]:
    """The rows, keyed by lower-case column name. The header must name all of `columns`."""
    return list(read_numbered_rows(path, columns).values())


def read_numbered_rows(path: str | Path, columns: Sequence[str] = ()) -> dict[int, dict[str, str]]:
    """As `read_csv`, with each row under its line number, for error messages."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror})") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: is not UTF-8 text; save it as 'CSV UTF-8'") from error
    for delimiter in ",;\t":
        rows = _rows_under_header(path, text, delimiter, columns)
        if rows is not None:
            return rows
    raise InputError(f"{path}: no header row has the columns {', '.join(columns)}")


def _rows_under_header(
    path: str | Path, text: str, delimiter: str, columns: Sequence[str]
) -> dict[int, dict[str, str]] | None:
    lines = io.StringIO(text)
    reader = partial(csv.reader, lines, delimiter=delimiter, skipinitialspace=True)
    # An open quote would swallow rows. Down to the header, though, the delimiter is only a guess.
    head, body = reader(), reader(strict=True)
    rows, line = {}, 1
    try:
        headers = ([name.lower() for name in _trimmed(cells)] for cells in head)
        header = next((names for names in headers if names and set(columns) <= set(names)), None)
        if header is None:
            return None
        line = head.line_num
        if repeated := [name for name in header if name and header.count(name) > 1]:
            raise ValueError(f"names the column '{repeated[0]}' twice")
        line += 1
        for cells in body:
            values = [_from_text(cell) for cell in _trimmed(cells)]
            if len(values) > len(header):
                raise ValueError(
                    f"has more cells than the header: '{values[-1]}'. Name that column, or, if "
                    "commas are part of a name or a number, save the file with semicolons"
                )
            if values:
                rows[line] = dict(zip_longest(header, values, fillvalue=""))
            line = head.line_num + body.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: is not CSV; check its quotes ({error})") from error
    except ValueError as error:
        raise InputError(f"{path}, line {line}: {error}") from error
    return rows


def _trimmed(cells: Sequence[str]) -> list[str]:
    """Without the empty cells with which a spreadsheet fills a row."""
    texts = [cell.strip() for cell in cells]
    while texts and not texts[-1]:
        texts.pop()
    return texts


def _as_text(value: Any) -> Any:
    is_risky = isinstance(value, str | Path) and str(value).startswith(_NEEDS_APOSTROPHE)
    return f"'{value}" if is_risky else value


def _from_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_NEEDS_APOSTROPHE) else cell
