"""Play an environment with random legal actions, and list what is wrong with it."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from covey.config.task_names import BUILT_IN_FAMILIES, ENV_TIMEOUT
from covey.config.validation import Count, Model, Number, validate
from covey.core.errors import SettingsError, TaskError, unknown
from covey.core.spaces import Box, Composite, Discrete, Space, leaves, one_hot_size
from covey.core.spec import TeamSpec
from covey.core.trajectories import Observation, Outcome
from covey.envs.random_play import faults, random_actions
from covey.envs.registry import Task, make_task, open_pool, task_name, task_notices
from covey.envs.vector.pool import PythonPool

MOST_SECONDS = 10.0

COMPARED_STEPS = 30
TOLERANCE = 1e-5


def _as_names(value: Any) -> Any:
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else value


class CheckSettings(Model):
    log_info: Annotated[tuple[str, ...], BeforeValidator(_as_names)] = ()
    env_workers: Count | None = Field(None, ge=0, le=4096)
    env_timeout: Number = Field(ENV_TIMEOUT, gt=0)


@dataclass(frozen=True)
class CheckReport:
    spec: TeamSpec
    problems: tuple[str, ...]
    possible_problems: tuple[str, ...]
    """What some sound tasks do too, such as giving random play no reward."""
    notices: tuple[str, ...]
    environments: int
    steps: int
    episodes: int
    steps_per_second: float | None
    """Of the environments together, stepped from Python. None if no step could be timed."""

    @property
    def ok(self) -> bool:
        return not self.problems

    def __str__(self) -> str:
        spec = self.spec
        alike: dict[str, list[str]] = {}
        for agent in spec.agents:
            seen, does = _describe(agent.observation_space), _describe(agent.action_space)
            alike.setdefault(f"observations {seen}, actions {does}", []).append(agent.name)
        lines = [f"{', '.join(names)}: {spaces}" for spaces, names in alike.items()]
        state = f"{spec.state_size} numbers" if spec.state_size else "the joined observations"
        lines += [f"State: {state}", f"Team reward: the {spec.team_reward} over the agents"]
        lines += ["Turns: one agent acts in each step"] * spec.turn_based
        lines.append(f"Played: {self.steps:,} steps, {self.episodes:,} whole episodes")
        if self.steps_per_second:
            speed = f"{self.steps_per_second:,.0f} steps/s"
            lines.append(f"Speed: {speed} with {self.environments} environments")
        lines += [f"Notice: {notice}" for notice in self.notices]
        findings = [f"Possible problem: {problem}" for problem in self.possible_problems]
        findings += [f"Problem: {problem}" for problem in self.problems]
        return "\n".join(lines + (findings or ["No problems found."]))


def _describe(space: Space) -> str:
    if isinstance(space, Composite):
        return "{" + ", ".join(f"{key}: {_describe(part)}" for key, part in space.items()) + "}"
    if isinstance(space, Box):
        return f"{'image' if space.image_shape else 'Box'}{list(space.shape)}"
    if isinstance(space, Discrete):
        return f"Discrete({space.n}{f', start={space.start}' if space.start else ''})"
    return f"MultiDiscrete({[part.n for part in space.parts]})"


def check_built(
    task: Task,
    *,
    environments: int = 8,
    steps: int = 200,
    longest_episode: int = 10_000,
    name: str = "the task",
) -> CheckReport:
    """Step each environment `steps` times, and on until an episode ends, within `MOST_SECONDS`."""
    inspection = _Inspection(task, environments)
    seeds = list(range(environments))
    patience = task.spec.max_steps + 1 if task.spec.max_steps else longest_episode
    first = inspection.play(seeds, steps, patience, MOST_SECONDS)
    played, episodes, times = inspection.steps, inspection.episodes, inspection.times[1:]
    if first:
        inspection.judge_seeds(first, seeds, MOST_SECONDS)
    if played and not inspection.failed:
        inspection.judge_play(played // environments, episodes, patience)
    return CheckReport(
        task.spec,
        tuple(inspection.problems.values()),
        tuple(inspection.doubts),
        (*task_notices(task, name), *inspection.notices),
        environments,
        played,
        episodes,
        environments * len(times) / sum(times) if times else None,  # the first step compiles
    )


def check(task: Any, env_args: Mapping[str, Any] | None = None, **settings: Any) -> CheckReport:
    """Try a task, by name, class or factory. One that cannot be built raises a TaskError.

    `settings` may hold `log_info`, `env_workers` and `env_timeout`.
    """
    for name in settings.keys() - CheckSettings.model_fields.keys():
        raise unknown("setting of a check", name, ("env_args", *CheckSettings.model_fields))
    name = task_name(task)
    checked = validate(CheckSettings, settings, "setting")
    if settings and name.partition("/")[0] in BUILT_IN_FAMILIES:
        raise SettingsError(f"{min(settings)} is for checking outside environments, not {name}")
    built = make_task(task, env_args, **dict(checked))
    return check_built(built, name=name)


class _Inspection:
    def __init__(self, task: Task, size: int) -> None:
        self.task, self.spec, self.size = task, task.spec, size
        self.problems: dict[str, str] = {}
        """The first of each kind."""
        self.doubts: list[str] = []
        self.notices: list[str] = []
        self.times: list[float] = []
        self.steps = self.episodes = 0
        self.failed = self.rewarded = self.team_rewarded = False
        self.bounds = [_vector_bounds(agent.observation_space) for agent in self.spec.agents]

    def play(self, seeds: list[int], steps: int, patience: int, seconds: float) -> list[np.ndarray]:
        """What each environment showed in its first steps, in a new pool."""
        shown: list[np.ndarray] = []
        ended, ages = np.zeros(self.size, bool), np.zeros(self.size, int)
        outcome = Outcome(np.zeros((self.size, self.spec.n_agents)), ended, ended, {})
        rng, spent = np.random.default_rng(0), 0.0
        try:
            with open_pool(self.task, self.size) as pool:
                observation = pool.reset(seeds)
                for step in range(max(steps, patience) + 1):
                    self._inspect(observation, outcome, ages)
                    if step <= COMPARED_STEPS:
                        parts = [p for p in (*observation, outcome.rewards) if p is not None]
                        shown.append(np.hstack([p.reshape(self.size, -1) for p in parts]))
                    if (step >= steps and (self.episodes or step >= patience)) or spent > seconds:
                        break
                    actions, began = random_actions(self.spec, observation, rng), time.monotonic()
                    observation, outcome = pool.step(actions)
                    self.times.append(time.monotonic() - began)
                    spent += self.times[-1] if step else 0
                    ages = np.where(ended, 0, ages + 1)
                    self.steps += int((~ended).sum())
                    ended = outcome.terminated | outcome.truncated
                    self.episodes += int(ended.sum())
                if isinstance(pool, PythonPool):
                    self.problems |= {found: found for found in pool.contradictions}
        except TaskError as error:
            self.failed = True
            self.problems.setdefault("failure", str(error))
        return shown

    def _inspect(self, observation: Observation, outcome: Outcome, ages: np.ndarray) -> None:
        self.rewarded |= bool(outcome.rewards.any())
        self.team_rewarded |= bool(outcome.rewards.sum(axis=1).any())
        found = [(fault, i, fault) for i, fault in faults(self.spec, observation, outcome)]
        found += self._outside_spaces(observation)
        if self.spec.max_steps and ages.max() > self.spec.max_steps:
            fault = f"the episode goes on past its limit of {self.spec.max_steps} steps"
            found.append(("limit", int(ages.argmax()), fault))
        for kind, index, fault in found:
            self.problems.setdefault(kind, f"environment {index}, step {ages[index]}: {fault}")

    def _outside_spaces(self, observation: Observation) -> Iterator[tuple[str, int, str]]:
        for index, (name, (low, high)) in enumerate(zip(self.spec.names, self.bounds, strict=True)):
            values = observation.vector[:, index, : len(low)]
            slack = TOLERANCE * (1 + np.abs(values.clip(-1e30, 1e30)))
            outside = (values < low - slack) | (values > high + slack)
            if observation.alive is not None:
                outside &= observation.alive[:, index, None]
            if outside.any():
                env, entry = np.argwhere(outside)[0].tolist()
                fault = (
                    f"agent {name!r}: entry {entry} of the observation is {values[env, entry]:g}, "
                    f"outside its space, which runs from {low[entry]:g} to {high[entry]:g}"
                )
                yield f"outside {name}", env, fault
            if images := self.spec.agents[index].images:
                # Zero always passes, as padding does.
                least = min(0, *(float(np.min(image.low)) for image in images))
                most = max(0, *(float(np.max(image.high)) for image in images))
                pixels = np.asarray(observation.image)[:, index].reshape(self.size, -1)
                outside = (pixels.min(1) < least) | (pixels.max(1) > most)
                for env in np.flatnonzero(outside)[:1].tolist():
                    yield (
                        f"image {name}",
                        env,
                        f"agent {name!r}: the image is outside its space",
                    )

    def judge_seeds(self, first: list[np.ndarray], seeds: list[int], seconds: float) -> None:
        def first_difference(seeds: list[int]) -> int | None:
            pairs = enumerate(
                zip(first, self.play(seeds, len(first) - 1, 0, seconds), strict=False)
            )
            return next((t for t, pair in pairs if not np.array_equal(*pair, equal_nan=True)), None)

        if (step := first_difference(seeds)) is not None:
            self.problems["repeat"] = (
                f"the same seeds and actions do not repeat: they differ from step {step} on; "
                "draw all random numbers from the seed that reset gets"
            )
            return
        starts_alike = (first[0] == first[0][0]).all() and not self.failed
        if starts_alike and first_difference([seed + self.size for seed in seeds]) is None:
            self.doubts.append(
                "different seeds give the same episodes; unless the task has no chance in it, "
                "draw its random numbers from the seed that reset gets"
            )

    def judge_play(self, length: int, episodes: int, patience: int) -> None:
        if not episodes and length >= patience:
            self.notices.append(
                f"no episode ended in {length:,} steps, so it would train as a continuing task; "
                "if it should have episodes, add a time limit"
            )
        elif not episodes:
            self.doubts.append(f"no episode ended in the {length:,} steps that there was time for")
        if not self.rewarded:
            self.doubts.append("every reward was zero, so random play gives nothing to learn from")
        elif not self.team_rewarded:
            self.doubts.append("the agents' rewards always cancel, so it is not a cooperative task")


def _vector_bounds(space: Space) -> tuple[np.ndarray, np.ndarray]:
    """The bounds of an agent's encoded vector, without its padding."""
    sides = [np.zeros((2, 0))]
    for _, leaf in leaves(space):
        if not isinstance(leaf, Box):
            sides.append(np.repeat([[0], [1]], one_hot_size(leaf), axis=1))
        elif not leaf.image_shape:
            sides.append(np.array(leaf.bounds()) - leaf.origin)
    low, high = np.hstack(sides)
    return low, high
