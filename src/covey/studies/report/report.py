"""The report of a set of runs, printed and written. Nothing here imports JAX."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import pydantic

from covey.config.files import read_yaml
from covey.config.validation import Number
from covey.core.errors import SettingsError, unknown
from covey.core.tables import format_table, screen_width, wrap
from covey.studies.report import exports, tables
from covey.studies.report.collect import collect
from covey.studies.report.results import Published, Results

PathName = str | PathLike[str]


class Report(Results):
    """Runs grouped by task and arm, with their statistics. Print it, or `write` it to files."""

    def __str__(self) -> str:
        shown = [tables.scores(self), tables.references(self)]
        if len(self.arms) > 1:
            shown += [tables.iqm(self), tables.comparisons(self)]
        width, lines = screen_width(), []
        for title, header, rows in (each for each in shown if each.rows):
            lines += [title, *format_table(header, rows, width), ""]
        remarks = [f"Note: {note}" for note in self.notes]
        remarks += [f"FAILED: {failure}" for failure in self.failures]
        lines += [line for remark in remarks for line in wrap(remark, width)]
        return "\n".join(lines).rstrip()

    def frame(
        self, kind: Literal["runs", "curves", "summary", "iqm", "comparisons"] = "runs"
    ) -> Any:
        """One of the CSV tables as a pandas data frame."""
        try:
            import pandas
        except ImportError:
            raise SettingsError("a data frame needs pandas: pip install pandas") from None
        if kind not in (makers := exports.csv_tables(self)):
            raise unknown("table", kind, makers)
        return pandas.DataFrame(makers[kind]())

    def write(self, out: PathName) -> Path:
        """Write the page, the figures, the tables and the JSON. Returns the page's path."""
        from covey.studies.report.page import write_page

        folder = Path(out).expanduser()
        page = write_page(self, folder)
        exports.write_all(self, folder)
        return page


def _read_published(given: PathName | Published | None) -> Published:
    scores = given or {} if isinstance(given, Mapping | None) else read_yaml(given)
    rules = pydantic.ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)
    try:
        return pydantic.TypeAdapter(dict[str, dict[str, Number]], config=rules).validate_python(
            scores
        )
    except pydantic.ValidationError as error:
        where = ": ".join(map(str, error.errors()[0]["loc"]))
        raise SettingsError(
            f"published scores go by task and then by name, each a number; see {where}"
        ) from None


def read_report(
    *sources: PathName, metric: str = "return", published: PathName | Published | None = None
) -> Report:
    if not sources:
        raise SettingsError("name a study, folders that hold runs, or marl-eval JSON files")
    found = collect([Path(source).expanduser() for source in sources], metric)
    return Report(found, metric, _read_published(published))


def report(
    *sources: PathName,
    out: PathName | Literal[False] | None = None,
    metric: str = "return",
    published: PathName | Published | None = None,
    verbose: bool = True,
) -> Report:
    """Compare runs: print the tables, and write the page and its files.

    Args:
        sources: Studies, runs, marl-eval JSON files, or folders that hold any of these.
        out: Where to write. By default, `report` in the first folder. False writes nothing.
        metric: `return`, `win_rate`, `info/KEY`, or any column of metrics.csv.
        published: Scores to draw as lines, by task and then by name, or a YAML file of them.
        verbose: Whether to print.
    """
    result = read_report(*sources, metric=metric, published=published)
    text = str(result) if verbose else ""
    if out is not False:
        first = Path(sources[0]).expanduser()
        usual = (first if first.is_dir() else first.parent) / "report"
        text += f"\nThe report is {result.write(out or usual)}"
    if verbose:
        print(text)
    return result
