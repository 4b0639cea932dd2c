"""A Parquet or CSV file as batches of rows, whose faults are reported with the row."""

import codecs
import csv
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from covey.core.errors import RunError
from covey.core.text import printable
from covey.storage.logs.log import KEYS

LINES_ABOVE_HEADER = 50
EMPTY = pa.array(["", "na", "n/a", "null", "none"])
FLAGS = {"true": "1", "false": "0", "yes": "1", "no": "0"}


def _plain(name: str) -> str:
    """A column's name without stray spaces, and in lower case up to any key of the user's own."""
    return re.sub(r"^[^./]*", lambda word: word[0].lower().replace(" ", "_"), name.strip())


def _is_text(values: Any) -> bool:
    return values.type in (pa.string(), pa.large_string(), pa.string_view())


@dataclass
class Batch:
    table: Table
    columns: dict[str, Any]
    numbers: np.ndarray
    """Each row's number in the file, counted from 1."""

    def __len__(self) -> int:
        return len(self.numbers)

    def error(self, row: Any, fault: str) -> RunError:
        return self.table.error(fault, int(self.numbers[row]))

    def refuse(self, bad: np.ndarray, fault: Callable[..., str], rows: Any = None) -> None:
        """`bad` is for all rows or some `rows`. `fault` takes the index of its first true entry."""
        if bad.any():
            first = np.unravel_index(bad.argmax(), bad.shape)
            raise self.error(first[0] if rows is None else rows[first[0]], fault(*first))

    def text(self, name: str) -> Any:
        """The column, with each different value once. No cell may be empty."""
        values = self.columns[name].dictionary_encode()
        words = pc.utf8_trim_whitespace(values.dictionary.cast(pa.string()))
        values = pa.DictionaryArray.from_arrays(values.indices, words)
        empty = pc.take(pc.equal(words, ""), values.indices).fill_null(True)
        self.refuse(empty.to_numpy(zero_copy_only=False), lambda _: f"{name} is empty")
        return values

    def floats(self, name: str) -> np.ndarray:
        """The column, with NaN for empty cells."""
        return self._as_floats(name, self.columns[name], np.arange(len(self)))

    def block(self, names: Sequence[str], width: int) -> np.ndarray:
        """[row, width] from one column for each number, or from one column of lists."""
        values, rows = self.columns[names[0]], np.arange(len(self))
        values = getattr(values, "storage", values)
        if len(names) > 1 or not hasattr(values, "value_lengths"):
            if len(names) < width:
                raise self.table.error(
                    f"the column {names[0]} holds one value in a row, where the task has {width}; "
                    f"give the columns {names[0]}_0 to {names[0]}_{width - 1}"
                )
            return np.array([self.floats(name) for name in names]).T
        while hasattr(values, "value_lengths"):
            rows = np.repeat(rows, values.value_lengths().fill_null(0).to_numpy())
            values = values.flatten()
        sizes = np.bincount(rows, minlength=len(self))
        self.refuse(sizes > width, lambda at: f"{names[0]} has {sizes[at]} numbers, not {width}")
        block = np.full((len(self), width), np.nan)
        block[np.arange(width) < sizes[:, None]] = self._as_floats(names[0], values, rows)
        return block

    def _with_decimal_points(self, name: str, values: Any, rows: np.ndarray) -> Any:
        """In a file that has both marks, 1.250 may well mean 1250."""
        found = self.table.decimal_marks
        for mark in ",.":
            if (at := pc.index(pc.match_substring(values, mark), True).as_py()) >= 0:
                found.add(mark)
                if len(found) > 1:
                    raise self.error(
                        rows[at],
                        f"{name} is {values[at].as_py()!r:.60}, but the file's numbers have both "
                        "commas and points; save them without thousands separators",
                    )
        return pc.replace_substring(values, ",", ".")

    def _as_floats(self, name: str, values: Any, rows: np.ndarray) -> np.ndarray:
        if pa.types.is_dictionary(values.type):
            values = values.dictionary_decode()
        if _is_text(values) and self.table.decimal_comma:
            values = self._with_decimal_points(name, values, rows)
        try:
            return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        except pa.ArrowException:
            if not _is_text(values):
                raise self.table.error(f"the column {name} holds {values.type}") from None
        words = values.cast(pa.string()).dictionary_encode()
        numbers = np.full(len(words.dictionary) + 1, np.nan)
        cleaned = pc.utf8_lower(pc.utf8_trim_whitespace(words.dictionary))
        for at, word in enumerate(pc.if_else(pc.is_in(cleaned, EMPTY), "nan", cleaned).to_pylist()):
            try:
                numbers[at] = float(FLAGS.get(word, word).replace("\N{MINUS SIGN}", "-"))
            except ValueError:
                row, given = rows[pc.index(words.indices, at).as_py()], words.dictionary[at].as_py()
                raise self.error(row, f"{name} is {given!r:.60}, which is no number") from None
        return numbers[words.indices.fill_null(-1).to_numpy()]


class Table:
    def __init__(self, path: Path, rows_per_batch: int) -> None:
        self.path, self.rows_per_batch = path, rows_per_batch
        self.is_csv, self.decimal_comma, self._lines_above = path.suffix.lower() == ".csv", False, 0
        self.decimal_marks: set[str] = set()
        if not path.is_file():
            raise RunError(f"there is no log at {path}")
        with self._reading():
            if self.is_csv:
                self.names = self._find_header()
            else:
                stored = _flat(pyarrow.parquet.read_schema(path).empty_table()).column_names
                self._stored = {_plain(name): name for name in stored}
                self.names = list(map(_plain, stored))
        for name, count in Counter(filter(None, self.names)).items():
            if count > 1:
                raise self.error(f"the column {name} appears {count} times")

    def error(self, fault: str, row: int | None = None) -> RunError:
        place = "" if row is None else f", {'line' if self.is_csv else 'row'} {row:,}"
        return RunError(f"{self.path}{place}: {printable(fault)}")

    def error_at(self, index: int, fault: str) -> RunError:
        """For a row that is known by its place among all those that `batches` gives."""
        for batch in self.batches(()):
            if index < len(batch):
                return batch.error(index, fault)
            index -= len(batch)
        return self.error(fault)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, UnicodeError, csv.Error, pa.ArrowException) as error:
            form = "CSV in UTF-8" if self.is_csv else "Parquet"
            raise self.error(f"it cannot be read as {form} ({error})") from None

    def _find_header(self) -> list[str]:
        """The first line that names most of the keys, which also shows what divides the cells."""
        with self.path.open("rb") as file:
            is_wide = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        self._encoding = "utf-16" if is_wide else "utf-8"
        with self.path.open(encoding=self._encoding, errors="replace") as file:
            for number, line in enumerate(itertools.islice(file, LINES_ABOVE_HEADER), start=1):
                for delimiter in ",;\t|":
                    cells = csv.reader([line.lstrip("\ufeff")], delimiter=delimiter)
                    names = list(map(_plain, next(cells, [])))
                    if len(set(KEYS).intersection(names)) > 1:
                        self._lines_above, self._delimiter = number, delimiter
                        self.decimal_comma = delimiter == ";"
                        return names
        raise self.error(f"no header names the columns {', '.join(KEYS)}")

    def _csv_batches(self, names: list[str], skipped: list[int]) -> Iterator[dict[str, Any]]:
        """Lines of nothing but spaces are left out, and their numbers added to `skipped`."""

        def on_short_line(line: Any) -> str:
            if line.text.strip():
                return "error"
            skipped.append(line.number)
            return "skip"

        places = [str(self.names.index(name)) for name in names]
        yield from (
            dict(zip(names, batch.columns, strict=True))
            for batch in pyarrow.csv.open_csv(
                self.path,
                pyarrow.csv.ReadOptions(
                    use_threads=False,  # so that its own errors name the row
                    block_size=max(2**21, 1024 * len(self.names)),
                    skip_rows=self._lines_above,
                    column_names=list(map(str, range(len(self.names)))),
                    encoding=self._encoding,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self._delimiter,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=on_short_line,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(places, pa.string()),
                    include_columns=places,
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
        )

    def _parquet_batches(self, names: list[str]) -> Iterator[dict[str, Any]]:
        stored = [self._stored[name] for name in names]
        with pyarrow.parquet.ParquetFile(self.path, pre_buffer=False, buffer_size=2**16) as file:
            for batch in file.iter_batches(self.rows_per_batch, columns=stored):
                flat = _flat(pa.table(batch))
                yield {name: flat[self._stored[name]].chunk(0) for name in names}

    def batches(self, wanted: Sequence[str]) -> Iterator[Batch]:
        """The keys and the `wanted` columns, without empty rows."""
        skipped: list[int] = []
        read = partial(self._csv_batches, skipped=skipped) if self.is_csv else self._parquet_batches
        first = self._lines_above + 1
        with self._reading():
            for columns in read([*KEYS, *wanted]):
                numbers = first + np.arange(len(columns["step"]))
                first += len(numbers)
                numbers += np.searchsorted(skipped - np.arange(len(skipped)), numbers, "right")
                if columns["step"].null_count:
                    filled = [each.is_valid().to_numpy(False) for each in columns.values()]
                    kept = np.any(filled, axis=0)
                    columns = {name: each.filter(kept) for name, each in columns.items()}
                    numbers = numbers[kept]
                if len(numbers):
                    yield Batch(self, columns, numbers)


def _flat(table: Any) -> Any:
    """Each field of a struct becomes a column, such as `observation.position`."""
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    return table
