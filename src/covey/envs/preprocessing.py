"""How a policy reads a task's observations: which are images, how large, and from what origin.

It is chosen when a run starts and stored with the policy, which then reads any task that way.
"""

from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp

from covey.core.errors import SettingsError
from covey.core.observations import agent_observation, encode_observation
from covey.core.spaces import Box, Layout, map_boxes, read_like
from covey.core.spec import TeamSpec
from covey.core.trajectories import Observation
from covey.envs.base import Env
from covey.envs.vector.task import PythonTask
from covey.envs.wrapper import Wrapper


def as_configured(
    spec: TeamSpec, layout: Layout | None, longest_side: int | None, standardises: bool
) -> TeamSpec:
    """`spec`, read as the settings `image_layout`, `image_size` and `use_obsnorm` ask."""
    applies = False

    def configure(box: Box) -> Box:
        nonlocal applies
        applies |= len(box.shape) in (2, 3)
        box = replace(box, layout=layout or box.layout) if len(box.shape) in (2, 3) else box
        if box.image_shape is None:
            return box if standardises else replace(box, origin=0.0)
        shrink = -(-max(box.image_shape[:2]) // longest_side) if longest_side else 1
        return replace(box, shrink=shrink, origin=0.0)

    configured = spec.with_observation_spaces(
        map_boxes(configure, agent.observation_space) for agent in spec.agents
    )
    if layout and not applies:
        raise SettingsError(f"image_layout={layout}: no observation is a Box of two or three axes")
    return configured


def as_trained(spec: TeamSpec, trained: TeamSpec) -> TeamSpec:
    if spec.n_agents != trained.n_agents:
        return spec
    return spec.with_observation_spaces(
        read_like(seat.observation_space, old.observation_space)
        for seat, old in zip(spec.agents, trained.agents, strict=True)
    )


def describe_images(spec: TeamSpec) -> list[str]:
    def describe(image: Box) -> str:
        assert image.image_shape is not None
        height, width, channels = image.image_shape
        order = f", {image.axes.replace('_', ' ')}" * (len(image.shape) == 3)
        shrunk = f", scaled down {image.shrink} times" * (image.shrink > 1)
        return (
            f"Observations of shape {image.shape} are read as images{order}{shrunk}: {height} high "
            f"and {width} wide, with {channels} channel{'s' * (channels > 1)}. "
            "image_layout and image_size change that"
        )

    return list(dict.fromkeys(describe(image) for _, image, _ in spec.image_channels()))


def read_as(task: Env | PythonTask, spec: TeamSpec) -> Env | PythonTask:
    """`task`, giving its observations as `spec` reads them."""
    if spec == task.spec:
        return task
    if isinstance(task, Env):
        return _Preprocessed(task.env if isinstance(task, _Preprocessed) else task, spec)
    return task.with_spec(spec)


@dataclass(frozen=True)
class _Preprocessed(Wrapper):
    env: Env
    spec: TeamSpec

    def observation(self, observation: Observation, state: Any) -> Observation:
        rows = []
        for index in range(self.spec.n_agents):
            own = agent_observation(self.env.spec, index, observation, xp=jnp)
            rows.append(encode_observation(self.spec, index, own, jnp))
        vectors, images = zip(*rows, strict=True)
        image = jnp.stack(images) if self.spec.image_shape else None
        whole = observation.state if self.spec.state_size else None
        return observation._replace(vector=jnp.stack(vectors), image=image, state=whole)
