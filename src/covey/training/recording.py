"""Play a team, and keep all that happened as a log."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

import jax
import numpy as np

from covey.core.batches import decode_parts, encode_parts
from covey.core.spaces import map_boxes
from covey.core.spec import TeamSpec
from covey.core.trajectories import Observation
from covey.envs.preprocessing import read_as
from covey.envs.registry import Task
from covey.storage.logs.log import Log
from covey.training.evaluation import Between
from covey.training.playing import Player, Steps
from covey.training.scores import episode_seeds, usual_steps
from covey.training.seating import scales_images, seat_team
from covey.training.teams import TeamSource, find_team


def play_log(
    team: TeamSource,
    task: Task,
    episodes: int,
    seed: Sequence[int],
    steps: int | None = None,
    between: Between = lambda _: None,
) -> Log:
    """The episodes that an evaluation with this `seed` plays, observed as `task.spec` reads them.

    Each is cut off after `steps`: by default 1,000, or the task's longer time limit.
    """
    wanted = task.spec
    unscaled = wanted.with_observation_spaces(
        map_boxes(lambda box: replace(box, shrink=1), agent.observation_space)
        for agent in wanted.agents
    )
    task = read_as(task, unscaled)  # the team may need every pixel
    seating = seat_team(find_team(team, task.spec), task, keep_reading=True)
    seeds, played, done = episode_seeds(seed, episodes), [], 0
    with closing(Player(task, episodes, keep_all=True)) as player:
        for some in player.play(seating, seeds, steps or usual_steps(wanted)):
            if scales_images(wanted):
                some = some._replace(observation=_scaled(some.observation, unscaled, wanted))
            played.append(some)
            between(done := done + int(some.last.sum()))
    return _as_log(played, episodes).simplified(wanted)


def _scaled(seen: Observation, given: TeamSpec, wanted: TeamSpec) -> Observation:
    assert wanted.image_shape is not None
    images = np.zeros((*seen.vector.shape[:2], *wanted.image_shape), wanted.image_dtype)
    for index in range(given.n_agents):
        parts = decode_parts(given, index, seen.vector[:, index], seen.image[:, index])  # type: ignore[index]
        if (own := encode_parts(wanted, index, parts)[1]) is not None:
            images[:, index] = own
    return seen._replace(image=images)


def _as_log(played: list[Steps], episodes: int) -> Log:
    """It empties `played` as it goes, so that little is held twice."""
    lengths = np.zeros(episodes, int)
    for some in played:
        lengths[some.episode[some.last]] = some.step[some.last]
    starts, slots = np.cumsum(lengths + 1) - lengths - 1, int((lengths + 1).sum())

    def blank(rows: np.ndarray, dtype: str | None = None) -> np.ndarray:
        return np.zeros((slots, *rows.shape[1:]), dtype or rows.dtype)

    first = played[0]
    seen = jax.tree.map(blank, first.observation)
    seen = seen._replace(vector=blank(first.observation.vector, "f4"))
    rewards = blank(first.outcome.rewards, "f4")
    log = Log(seen, blank(first.last), blank(first.last), blank(first.actions), rewards, {})
    while played:
        some = played.pop()
        at, stepped = starts[some.episode] + some.step, some.step > 0
        for whole, part in zip(seen, some.observation, strict=True):
            if whole is not None:
                whole[at] = part
        log.ended[at], log.terminal[at] = some.last, some.outcome.terminated
        before = at[stepped] - 1
        log.actions[before], rewards[before] = some.actions[stepped], some.outcome.rewards[stepped]
        for key, values in some.outcome.info.items():
            if np.isfinite(values[stepped]).any():
                if key not in log.info:
                    log.info[key] = np.full(slots, np.nan, np.float32)
                log.info[key][before] = values[stepped]
    if seen.alive is not None:
        log.actions[~seen.alive] = 0
    return log._replace(info=dict(sorted(log.info.items())))
