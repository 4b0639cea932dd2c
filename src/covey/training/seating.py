"""Divide a team into the seats that play compiled and those that play in Python."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from covey.core.batches import (
    decode_masks,
    decode_observations,
    encode_actions,
    outside,
)
from covey.core.encoding import encode_action
from covey.core.errors import TaskError
from covey.core.spaces import Box, Composite, choices, flat_size, read_like
from covey.core.spec import TeamSpec
from covey.core.trajectories import Observation
from covey.envs.preprocessing import as_trained, read_as
from covey.envs.registry import Task
from covey.policies.agent import Agent
from covey.policies.scripted import RandomAgent, ScriptedAgent
from covey.policies.statefulness import may_remember
from covey.policies.team import Team, TrainedTeam
from covey.training.actors import Actor, Lineup, WholeTeam


@dataclass(frozen=True)
class Seating:
    task: Task
    """Read as the compiled seats were trained to read it."""
    actor: Actor | None
    in_python: dict[str, Any] | None = None
    """The other seats' members, by name."""
    one_at_a_time: bool = False
    """A script that remembers is shown whole episodes, one after the other."""


def scales_images(spec: TeamSpec) -> bool:
    """If so, its arrays no longer hold the observations that the environment gave."""
    return any(image.shrink > 1 for _, image, _ in spec.image_channels())


def _reads_as_given(agent: Agent, spec: TeamSpec, seat: int) -> bool:
    """Whether the agent's network can take a row of the task's arrays as it is."""
    trained, given = agent.policy_spec.team, spec.agents[seat].observation_space
    hears_seats = not agent.policy_spec.message_bits or trained.names == spec.names
    same_reading = read_like(given, trained.agents[agent.index].observation_space) == given
    return hears_seats and same_reading and trained.row_shapes == spec.row_shapes


def seat_team(team: Team, task: Task, *, keep_reading: bool = False) -> Seating:
    """With `keep_reading`, the observations stay as `task` gives them, even if that is slower."""
    seated = team.for_task(task.spec)
    members = [seated.agent(name) for name in task.spec.names]
    loaded = {seat: each for seat, each in enumerate(members) if isinstance(each, Agent)}
    in_python = {
        seat
        for seat, (member, agent) in enumerate(zip(members, task.spec.agents, strict=True))
        if isinstance(member, ScriptedAgent)
        or (isinstance(member, RandomAgent) and member.action_space != agent.action_space)
    }
    spec = task.spec
    if loaded and not keep_reading:
        spec = as_trained(spec, next(iter(loaded.values())).policy_spec.team)
    fits = all(_reads_as_given(agent, spec, seat) for seat, agent in loaded.items())
    if not fits or (in_python and scales_images(spec)):
        spec, in_python, loaded = task.spec, in_python | loaded.keys(), {}
    task = read_as(task, spec)
    if loaded and isinstance(team, TrainedTeam) and team.spec.names == spec.names:
        return Seating(task, WholeTeam.of(team.policy, team.greedy))
    rest = {spec.names[seat]: members[seat] for seat in sorted(in_python)}
    scripts = {id(m.script): m.script for m in rest.values() if isinstance(m, ScriptedAgent)}
    actor = Lineup.of(spec, loaded) if len(rest) < spec.n_agents else None
    return Seating(task, actor, rest or None, any(map(may_remember, scripts.values())))


def python_seats(
    members: dict[str, Any], spec: TeamSpec, seeds: np.ndarray
) -> Callable[[Observation, np.ndarray, np.ndarray], None]:
    """Start an episode for each seed. The result writes its seats' actions where `playing`."""
    teams = [Team(members, spec) for _ in seeds]
    for team, seed in zip(teams, seeds.tolist(), strict=True):
        team.reset(seed)
    seats = {name: spec.names.index(name) for name in members}

    def act(seen: Observation, playing: np.ndarray, actions: np.ndarray) -> None:
        inputs: dict[int, tuple[dict, dict]] = {
            env: ({}, {}) for env in np.flatnonzero(playing).tolist()
        }
        acting = {}
        for name, seat in seats.items():
            rows = np.flatnonzero(playing if seen.alive is None else playing & seen.alive[:, seat])
            envs = acting[name] = rows.tolist()
            for env, own in zip(envs, decode_observations(spec, seat, seen, rows), strict=True):
                inputs[env][0][name] = own
            if seen.action_mask is not None and choices(spec.agents[seat].action_space):
                masks = decode_masks(spec, seat, seen.action_mask[rows, seat])
                for env, mask in zip(envs, masks, strict=True):
                    inputs[env][1][name] = mask
        chosen = {env: teams[env].act(*given) for env, given in inputs.items()}
        for name, envs in acting.items():
            if envs:
                own = [chosen[env][name] for env in envs]
                actions[envs, seats[name]] = _encoded(spec, seats[name], own)

    return act


def _encoded(spec: TeamSpec, seat: int, chosen: list[Any]) -> np.ndarray:
    """Box actions are clipped to their bounds, and any other that is not in its space refused."""
    space = spec.agents[seat].action_space
    try:
        values = np.array(chosen).reshape(len(chosen), flat_size(space))
    except ValueError:  # perhaps only because they come in different shapes
        values = np.array([None])
    if values.dtype.kind in "biuf" and not isinstance(space, Composite):
        values = values.astype(float)
        if not (~np.isfinite(values) if isinstance(space, Box) else outside(space, values)).any():
            return encode_actions(spec, seat, [values])
    try:
        return np.stack([encode_action(spec, seat, action) for action in chosen])
    except ValueError as error:
        raise TaskError(f"{spec.names[seat]}: {error}") from None
