"""CSV files that survive being opened and saved in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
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
        for delimiter in ",;\t":
            rows = _rows_under_header(text, delimiter, columns)
            if rows is not None:
                return rows
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror})") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: is not UTF-8 text; save it as 'CSV UTF-8'") from error
    except csv.Error as error:
        raise InputError(f"{path}: is not a valid CSV file ({error})") from error
    raise InputError(f"{path}: no header row names each of these once: {', '.join(columns)}")


def _rows_under_header(
    text: str, delimiter: str, columns: Sequence[str]
) -> dict[int, dict[str, str]] | None:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        header = [cell.strip().lower() for cell in cells]
        if any(header) and all(header.count(column) == 1 for column in columns):
            break
    else:
        return None
    rows = {}
    for cells in reader:
        values = [_from_text(cell.strip()) for cell in cells]
        if any(values):
            padded = values + [""] * len(header)
            rows[reader.line_num] = dict(zip(header, padded, strict=False))
    return rows


def _as_text(value: Any) -> Any:
    is_risky = isinstance(value, str | Path) and str(value).startswith(_NEEDS_APOSTROPHE)
    return f"'{value}" if is_risky else value


def _from_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_NEEDS_APOSTROPHE) else cell
