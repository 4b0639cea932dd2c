"""The report of a set of runs, printed and written. Nothing here imports JAX."""

from os import PathLike
from pathlib import Path
from typing import Any, Literal

from covey.core.errors import SettingsError, unknown
from covey.studies.report import exports
from covey.studies.report.records import collect
from covey.studies.report.results import Results


class Report(Results):
    """Runs grouped by task and arm, with their statistics. Print it, or `write` it to files."""

    def frame(
        self, kind: Literal["runs", "curves", "summary", "iqm", "comparisons"] = "runs"
    ) -> Any:
        """One of the CSV tables as a pandas data frame."""
        try:
            import pandas
        except ImportError:
            raise SettingsError("a data frame needs pandas: pip install pandas") from None
        if kind not in (tables := exports.tables(self)):
            raise unknown("table", kind, tables)
        return pandas.DataFrame(tables[kind]())

    def write(self, out: str | PathLike[str]) -> Path:
        """Write the page, the figures, the CSV files and the JSON. Returns the page's path."""
        from covey.studies.report.page import write_page

        folder = Path(out).expanduser()
        page = write_page(self, folder)
        exports.write_all(self, folder)
        return page


def read_report(*folders: str | PathLike[str], metric: str = "return") -> Report:
    if not folders:
        raise SettingsError("name a study, or folders that hold runs")
    return Report(collect([Path(folder).expanduser() for folder in folders], metric), metric)


def report(
    *folders: str | PathLike[str],
    out: str | PathLike[str] | Literal[False] | None = None,
    metric: str = "return",
    verbose: bool = True,
) -> Report:
    """Compare the runs under `folders`: print the tables, and write the page and its files.

    They go to `out`, or else to `report` in the first folder. With `out=False` none is written.
    """
    result = read_report(*folders, metric=metric)
    text = str(result) if verbose else ""
    if out is not False:
        text += f"\nThe report is {result.write(out or Path(folders[0], 'report'))}"
    if verbose:
        print(text)
    return result
