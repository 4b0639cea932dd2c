"""The commands that run and compare many runs."""

from pathlib import Path

import covey
from covey.cli.app import app


@app.command(sort_key=6)
def study(
    file: Path, /, *, out: Path | None = None, ray: str | None = None, workers: int | None = None
) -> None:
    """Train algorithms x tasks x variants x seeds, and report. Run it again to go on.

    Args:
        file: The study, as YAML.
        out: The study's folder. By default, studies/ and the file's name.
        ray: A Ray cluster's address, `auto` for this machine's cluster, or `local` to start one.
        workers: How many runs at a time. By default, one for each core or GPU.
    """
    from covey.studies.study import require_success

    require_success(covey.study(file, out=out, ray=ray, workers=workers).failures)


@app.command(sort_key=7)
def report(
    folder: Path,
    /,
    *more: Path,
    out: Path | None = None,
    metric: str = "return",
    published: Path | None = None,
) -> None:
    """Compare runs: print tables, and write a page, figures and tables for a paper.

    Args:
        folder: A study, a run, a marl-eval JSON file, or a folder that holds them.
        more: Further ones.
        out: Where to write. By default, report/ in the first folder.
        metric: return, win_rate, info/KEY, or any column of metrics.csv.
        published: A YAML file of scores to draw as lines, by task and then by name.
    """
    covey.report(folder, *more, out=out, metric=metric, published=published)
