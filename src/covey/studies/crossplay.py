"""Mix the agents of several teams, to see whether agents trained apart can work together."""

import itertools
import os
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from covey.config.team_names import names_run
from covey.config.validation import validate
from covey.core.errors import SettingsError, unknown
from covey.core.spec import TeamSpec
from covey.core.tables import format_table, screen_width, wrap
from covey.core.terminal import readable
from covey.core.text import printable
from covey.deploy.evaluating import Playing, loaded, score_teams, steps_to_play, task_for
from covey.policies.team import Team, TrainedTeam
from covey.storage.files import replacing, writing
from covey.studies.report.exports import write_csv
from covey.studies.report.figures import styled
from covey.training.scores import Evaluation, describe_mean, mean_and_interval
from covey.training.teams import TeamSource, find_team, team_name

TABLE, PICTURE = "crossplay.csv", "crossplay.png"


@dataclass(frozen=True)
class CrossPlay:
    """The score of every pair of teams. `print` it, or take `summary()` for plain data."""

    teams: tuple[str, ...]
    row_seats: tuple[str, ...]
    """The agents that come from the row's team. The others come from the column's."""
    scores: tuple[tuple[Evaluation, ...], ...]
    """By row and then by column. The diagonal holds the whole teams."""

    @property
    def _returns(self) -> np.ndarray:
        """[row, column, episode]"""
        return np.array([[cell.returns for cell in row] for row in self.scores])

    @property
    def means(self) -> np.ndarray:
        """The matrix of mean returns."""
        means: np.ndarray = self._returns.mean(-1)
        return means

    def _by_episode(self) -> dict[str, np.ndarray]:
        diagonal = np.eye(len(self.teams), dtype=bool)
        whole, mixed = (self._returns[cells].mean(0) for cells in (diagonal, ~diagonal))
        return {"whole": whole, "mixed": mixed, "difference": mixed - whole}

    def _cells(self) -> list[dict[str, Any]]:
        cells = []
        for (row, column), scored in zip(
            itertools.product(self.teams, repeat=2), itertools.chain(*self.scores), strict=True
        ):
            low, high = scored.interval or (None, None)
            cell = {"row": row, "column": column, "mean_return": scored.mean_return}
            cells.append(cell | {"low": low, "high": high, "win_rate": scored.win_rate})
        return cells

    def summary(self) -> dict[str, Any]:
        means = {
            name: dict(zip(("mean", "interval"), mean_and_interval(values), strict=True))
            for name, values in self._by_episode().items()
        }
        about = {"teams": list(self.teams), "row_seats": list(self.row_seats)}
        return about | {"episodes": self._returns.shape[-1], "cells": self._cells(), **means}

    @property
    def _labels(self) -> list[str]:
        """The names without the folder that all the runs share."""
        folders = [Path(name).parents for name in self.teams if names_run(name)] or [()]
        shared = next((each for each in folders[0] if all(each in own for own in folders)), Path())
        return [printable(name.removeprefix(f"{shared}{os.sep}")) for name in self.teams]

    @property
    def _caption(self) -> str:
        first, (*_, count) = self.scores[0][0], self._returns.shape
        seats = textwrap.shorten(printable(", ".join(self.row_seats)), 80, placeholder=" ...")
        over = f" of up to {first.step_limit:,} steps" if first.step_limit else ""
        return (
            f"Mean return ± its 95% margin, on the same {count:,} episodes{over}. The row's team "
            f"plays {seats}, and the column's plays the rest."
        )

    def __str__(self) -> str:
        width, means = screen_width(), self._by_episode()
        rows = [
            [label, *(_with_margin(cell, " ") for cell in row)]
            for label, row in zip(self._labels, self.scores, strict=True)
        ]
        whole, mixed = (readable(float(means[name].mean())) for name in ("whole", "mixed"))
        verdict = (
            f"Whole teams score {whole} on average, and mixed teams {mixed}: the difference is "
            f"{describe_mean(means['difference'])}."
        )
        table = format_table(["team", *self._labels], rows, width)
        return "\n".join([*wrap(self._caption, width), "", *table, "", *wrap(verdict, width)])

    def _figure(self) -> Figure:
        labels = [textwrap.fill(label, 20, break_on_hyphens=False) for label in self._labels]
        side = 2.4 + 0.65 * len(labels)
        figure = Figure(figsize=(side + 0.6, side), layout="constrained")
        figure.suptitle(textwrap.fill(self._caption, int(15 * side)), fontsize="medium")
        axes = figure.add_subplot()
        image = axes.imshow(self.means, cmap="viridis", aspect="auto")
        for (row, column), shade in np.ndenumerate(image.norm(self.means)):
            text, colour = _with_margin(self.scores[row][column], "\n"), "kw"[bool(shade < 0.6)]
            axes.text(column, row, text, color=colour, ha="center", va="center")
        axes.set_xticks(range(len(labels)), labels, rotation=30, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(labels)), labels)
        axes.grid(False)
        figure.colorbar(image, label="mean return")
        return figure

    def write(self, out: str | PathLike[str]) -> Path:
        """Write or replace crossplay.csv and crossplay.png in the folder `out`."""
        write_csv((folder := _made(out)) / TABLE, self._cells())
        with styled(), replacing(folder / PICTURE) as partial:
            self._figure().savefig(partial, format="png", dpi=200)
        return folder


def _made(out: str | PathLike[str]) -> Path:
    with writing(folder := Path(out).expanduser()):
        folder.mkdir(parents=True, exist_ok=True)
    return folder


def _with_margin(scored: Evaluation, gap: str) -> str:
    mean, interval = scored.mean_return, scored.interval
    return readable(mean) + (f"{gap}± {readable(interval[1] - mean, 2)}" if interval else "")


def _row_seats(spec: TeamSpec, seats: Sequence[Any] | None) -> tuple[str, ...]:
    asked = [seats] if isinstance(seats, str) else seats
    wanted = set(spec.names[: spec.n_agents // 2] if asked is None else map(str, asked))
    for stranger in sorted(wanted - set(spec.names)):
        raise unknown("agent", stranger, spec.names)
    if not 0 < len(wanted) < spec.n_agents:
        raise SettingsError(
            f"each of two teams needs a seat, but the row's would have {len(wanted)} of the "
            f"task's {spec.n_agents}"
        )
    return tuple(name for name in spec.names if name in wanted)


def crossplay(
    *teams: TeamSource,
    task: Any = None,
    episodes: int = 100,
    out: str | PathLike[str] | None = None,
    seats: Sequence[Any] | None = None,
    seed: int = 0,
    env_args: Mapping[str, Any] | None = None,
    best: bool = False,
    greedy: bool | None = None,
    steps: int | None = None,
    trust: bool = False,
    verbose: bool = False,
) -> CrossPlay:
    """Score every ordered pair of `teams` on the episodes that `evaluate` plays.

    The first of a pair fills the `seats`, by default the first half, and the second fills the rest.
    `best` and `greedy` apply to every run. With `out`, a table and a picture go into that folder.
    """
    if len(teams) < 2:
        raise SettingsError("crossplay needs at least two teams")
    asked = {"episodes": episodes, "seed": seed, "steps": steps_to_play(teams, steps)}
    playing = validate(Playing, asked, "argument")
    trained = [names_run(team) or isinstance(team, TrainedTeam) for team in teams]
    given = [
        loaded(team, *((best, greedy) if is_run or not any(trained) else (False, None)), trust)
        for team, is_run in zip(teams, trained, strict=True)
    ]
    built, team_reward = task_for(teams, given, task, env_args, trust)
    spec, row_seats = built.spec, _row_seats(built.spec, seats)
    whole = [find_team(team, spec).for_task(spec) for team in given]
    mixed = [
        Team(
            {name: (row if name in row_seats else column).agent(name) for name in spec.names}, spec
        )
        for row, column in itertools.product(whole, repeat=2)
    ]
    if out is not None:
        _made(out)  # so that a bad path is refused before the playing
    scores = score_teams(mixed, built, playing, team_reward, verbose)
    matrix = tuple(itertools.batched(scores, len(teams), strict=True))
    result = CrossPlay(tuple(map(team_name, teams)), row_seats, matrix)
    if out is not None:
        result.write(out)
    return result
