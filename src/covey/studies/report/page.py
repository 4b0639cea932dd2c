"""The report as one HTML page that needs no other file and runs no script."""

import base64
from html import escape
from pathlib import Path

from matplotlib.figure import Figure

from covey.storage.files import replacing, write_text, writing
from covey.studies.plan.grid import folder_names
from covey.studies.report import figures
from covey.studies.report.results import Results, Table

PAGE = "report.html"
HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>Covey report</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1c1c1c; background: #fff;
  max-width: 1100px; margin: 2em auto; padding: 0 1em; overflow-wrap: break-word }
h2 { margin: 1.6em 0 .3em }
img { max-width: 100%; display: block; margin: .8em 0 }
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


def write_page(report: Results, folder: Path) -> Path:
    """Each figure is in the page, and beside it as SVG and PNG."""
    pictures = folder / "figures"
    with writing(pictures):
        pictures.mkdir(parents=True, exist_ok=True)
        if (folder / PAGE).exists():  # an earlier report's figures may be of other runs
            for pattern in ("task-*", "iqm", "improvement"):
                for old in (*pictures.glob(f"{pattern}.svg"), *pictures.glob(f"{pattern}.png")):
                    old.unlink()

    def picture(figure: Figure, name: str, description: str) -> str:
        with replacing(pictures / f"{name}.png") as partial:
            figure.savefig(partial, format="png", dpi=110)
        figure.set_layout_engine("none")  # it is laid out, and that takes most of the time
        with replacing(pictures / f"{name}.svg") as partial:
            figure.savefig(partial, format="svg", metadata={"Date": None})
            data = base64.b64encode(partial.read_bytes()).decode()
        return f'<img alt="{escape(description)}" src="data:image/svg+xml;base64,{data}">'

    def section(table: Table, explanation: str, *pictured: str) -> list[str]:
        return [_tag("h2", table.title), _tag("p", explanation), *pictured, _table(table)]

    parts = [HEAD, _list("failed", [f"Failed: {each}" for each in report.failures])]
    parts.append(_list("notes", report.notes))
    explanation = "The mean over seeds of each run's final score, with Student's 95% interval."
    parts += section(report.scores_table(), explanation)
    with figures.styled():
        if report.iqm:
            parts += section(
                report.iqm_table(),
                "Each task is scaled from 0 to 1 by the least and the most that any of its runs "
                "logged. Intervals come from resampling the seeds within each task.",
                picture(figures.iqm_figure(report), "iqm", "Interquartile means"),
            )
        if report.comparisons:
            parts += section(
                report.comparisons_table(),
                "The chance that a run of A scores higher than a run of B, on a task that both "
                "have. It does not say by how much.",
                picture(figures.improvement_figure(report), "improvement", "Pairs of arms"),
            )
        parts += [_tag("h2", "Tasks"), _tag("p", "Bands are 95% intervals, and dots are seeds.")]
        for task, name in folder_names(report.tasks).items():
            parts.append(picture(figures.task_figure(report, task), f"task-{name}", task))
            if (table := report.comparisons_table(task)).rows:
                heading = _tag("summary", f"{table.title} on {task}")
                parts.append(f"<details>{heading}{_table(table)}</details>")
    write_text(folder / PAGE, "\n".join(filter(None, parts)) + "\n</html>\n")
    return folder / PAGE
