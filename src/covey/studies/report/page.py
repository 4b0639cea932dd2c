"""The report as one HTML page that needs no other file and runs no script."""

import base64
import itertools
from html import escape
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from covey.storage.files import replacing, write_text, writing
from covey.studies.plan.grid import folder_names
from covey.studies.report import figures, tables
from covey.studies.report.collect import PAGE
from covey.studies.report.results import Results
from covey.studies.report.tables import Table

FORMATS: dict[str, dict[str, Any]] = {
    "png": {"dpi": 200},
    "pdf": {"metadata": {"CreationDate": None}},
    "svg": {"metadata": {"Date": None}},
}
HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>Covey report</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1c1c1c; background: #fff;
  max-width: 1120px; margin: 2em auto; padding: 0 1em; overflow-wrap: break-word }
h2 { margin: 1.6em 0 .3em }
img { width: 350px; max-width: 100%; vertical-align: top; margin: .8em 1em .8em 0 }
div { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { text-align: left; padding: .25em 1.4em .25em 0; border-bottom: 1px solid #ddd;
  white-space: nowrap }
p { color: #555; margin: .3em 0 }
ul { padding: .6em 2em; border-left: 4px solid #c90; background: #fdf7e3 }
ul.failed { border-color: #b22; background: #fdecec }
summary { cursor: pointer }
</style>
<h1>Covey report</h1>
"""


def _tag(name: str, text: str) -> str:
    return f"<{name}>{escape(text)}</{name}>"


def _table(table: Table) -> str:
    rows = [[_tag("th", name) for name in table.header]]
    rows += [[_tag("td", cell) for cell in row] for row in table.rows]
    body = "\n".join(f"<tr>{''.join(row)}</tr>" for row in rows)
    return f"<div><table>\n{body}\n</table></div>"


def _list(kind: str, items: list[str]) -> str:
    return f'<ul class="{kind}">{"".join(_tag("li", item) for item in items)}</ul>' if items else ""


def write_page(results: Results, folder: Path) -> Path:
    """Each figure is in the page, and beside it as PDF, SVG and PNG."""
    pictures = folder / "figures"
    with writing(pictures):
        pictures.mkdir(parents=True, exist_ok=True)
        if (folder / PAGE).exists():  # an earlier report's figures may be of other runs
            names = ("task-*", "seconds-*", "final-*", "iqm", "iqm-steps", "profile", "improvement")
            for name, kind in itertools.product(names, FORMATS):
                for old in pictures.glob(f"{name}.{kind}"):
                    old.unlink()

    def picture(figure: Figure | None, name: str, description: str) -> str:
        if figure is None:
            return ""
        for kind, options in FORMATS.items():
            with replacing(pictures / f"{name}.{kind}") as partial:
                figure.savefig(partial, format=kind, **options)
            figure.set_layout_engine("none")  # it is laid out, and that takes most of the time
        data = base64.b64encode((pictures / f"{name}.svg").read_bytes()).decode()
        return f'<img alt="{escape(description)}" src="data:image/svg+xml;base64,{data}">'

    def section(table: Table, explanation: str, *pictured: str) -> list[str]:
        return [_tag("h2", table.title), _tag("p", explanation), *pictured, _table(table)]

    parts = [HEAD, _list("failed", [f"Failed: {each}" for each in results.failures])]
    parts.append(_list("notes", results.notes))
    explanation = "The mean over seeds of each run's final score, with Student's 95% interval."
    parts += section(tables.scores(results), explanation)
    if (table := tables.references(results)).rows:
        parts += section(table, "Baselines that the runs played, and published scores.")
    with figures.styled():
        if results.iqm and len(results.arms) * len(results.tasks) > 1:
            parts += section(
                tables.iqm(results),
                "Each task is scaled from 0 to 1 by the least and the most that any of its runs "
                "logged. Intervals come from resampling the seeds within each task.",
                picture(figures.iqm(results), "iqm", "Interquartile means"),
                picture(figures.iqm_curves(results), "iqm-steps", "The same against steps"),
                picture(figures.profiles(results), "profile", "Performance profiles"),
            )
        if results.comparisons:
            parts += section(
                tables.comparisons(results),
                "The chance that a run of A scores higher than a run of B, on a task that both "
                "have. It does not say by how much.",
                picture(figures.improvement(results), "improvement", "Pairs of arms"),
            )
        parts += [_tag("h2", "Tasks"), _tag("p", "Bands are 95% intervals, and ticks are seeds.")]
        for task, name in folder_names(results.tasks).items():
            parts += [
                "<section>",
                picture(figures.curves(results, task, "step"), f"task-{name}", task),
                picture(
                    figures.curves(results, task, "seconds"), f"seconds-{name}", "Against time"
                ),
                picture(figures.final_scores(results, task), f"final-{name}", "Final scores"),
                "</section>",
            ]
            if (table := tables.comparisons(results, task)).rows:
                heading = _tag("summary", f"{table.title} on {task}")
                parts.append(f"<details>{heading}{_table(table)}</details>")
    write_text(folder / PAGE, "\n".join(filter(None, parts)) + "\n</html>\n")
    return folder / PAGE
