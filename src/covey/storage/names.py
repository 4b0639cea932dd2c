"""The names under which arrays and a policy's spec are stored.

Each line gives a class's stored names, in the order of its fields. So renaming an attribute changes
no file, and changing a line here needs a migration. Users' classes and tasks' states are stored
under their own attribute names.
"""

import dataclasses
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import jax
import numpy as np
import optax

from covey.algorithms.extras import Extra
from covey.algorithms.limits import Multipliers
from covey.algorithms.off_policy.actor_critic import OffPolicyState
from covey.algorithms.off_policy.critics import Critics
from covey.algorithms.on_policy.actor_critic import ActorCriticState
from covey.algorithms.replay import Buffer
from covey.algorithms.state import TrainState
from covey.algorithms.value.mixers import MonotonicMixer
from covey.algorithms.value.q_learning import Mixing, QLearningState
from covey.algorithms.value.qplex import DuplexMixer
from covey.core.errors import RunError
from covey.core.spaces import Box, Composite, Discrete, MultiDiscrete
from covey.core.spec import AgentSpec, TeamSpec
from covey.core.trajectories import Observation, TimeStep
from covey.maths.scaling import RewardScale, Scaling
from covey.maths.statistics import Moments
from covey.networks.architecture import Architecture, OwnPart
from covey.networks.layers import Dense, ImageEncoder, Layer
from covey.networks.network import GRU, Duelling, Network
from covey.networks.parts import PartWeights
from covey.networks.sharing import Sharing
from covey.policies.policy import Policy, Weights
from covey.policies.spec import PolicySpec
from covey.storage.run_state import Common, Cursor, Faults, PerEnv, RunState, Sample

ARRAYS: dict[type, str] = {
    Policy: "weights scaling image_scaling epsilon progress seats",
    Weights: "network listener log_std",
    Network: "layers memory head encoder",
    Duelling: "situation differences",
    Layer: "dense shared_weight",
    Dense: "weight bias",
    GRU: "gates weights",
    ImageEncoder: "kernels biases output",
    PartWeights: "own",
    Scaling: "centre scale limit",
    RewardScale: "rollouts log_size unit",
    Moments: "count mean variance",
    optax.ScaleByAdamState: "count mu nu",
    optax.ScaleByRmsState: "nu",
    TrainState: "policy algorithm extras state_scaling reward_scaling updates per_env multipliers "
    "teacher",
    Multipliers: "integral excess distance episodes side swings origin reports reward_sizes "
    "cost_sizes",
    Extra: "weights optimiser",
    ActorCriticState: "critic target optimisers return_moments",
    OffPolicyState: "critics critic_optimisers target actor_optimiser log_temperature",
    QLearningState: "mixing target optimisers mean_weight offset",
    Critics: "encoder heads level",
    Mixing: "mixer encoder",
    MonotonicMixer: "hidden first_weights second_weights first_bias second_bias",
    DuplexMixer: "of_state of_choice",
    Buffer: "timesteps moves starts skipped",
    TimeStep: "observation ended terminal last_actions last_messages signal fingerprint",
    Observation: "vector action_mask alive state image",
    RunState: "common per_env",
    Common: "train key steps rollouts fits_scaling faults metrics",
    Faults: "rewards observations stuck losses",
    PerEnv: "cursor algorithm observed episodes reported",
    Cursor: "env timestep memory episode key",
    Sample: "acted vector state pixels",
}
HEADER: dict[type, str] = {
    PolicySpec: "spec kind architecture sharing agent_id last_action scaled_inputs masks "
    "fingerprint signal_size message_bits",
    Architecture: "before memory_size after activation layer_norm square_patches own_parts",
    OwnPart: "role name settings",
    Sharing: "set_of_agent",
    TeamSpec: "agents state_size team_reward max_steps turn_based",
    AgentSpec: "name observation_space action_space group key",
    Box: "shape low high dtype layout shrink origin kind",
    Discrete: "n start dtype kind",
    MultiDiscrete: "parts shape dtype kind",
    Composite: "parts keys kind",
}


def _named(node: Any, name: str) -> Iterator[tuple[str, Any]]:
    if jax.tree_util.all_leaves([node]):
        yield name, node
        return
    children = jax.tree.leaves_with_path(node, is_leaf=lambda child: child is not node)
    own = [jax.tree_util.keystr(path, simple=True) for path, _ in children]
    stored = ARRAYS[type(node)].split() if type(node) in ARRAYS else own
    for key, (_, child) in zip(stored, children, strict=True):
        yield from _named(child, f"{name}.{key}" if name else key)


def named_arrays(tree: Any) -> dict[str, Any]:
    """In the order of the tree's leaves."""
    return dict(_named(tree, ""))


def to_header(value: Any) -> Any:
    """A spec as plain data."""
    if dataclasses.is_dataclass(value):
        pairs = zip(HEADER[type(value)].split(), dataclasses.fields(value), strict=True)
        return {key: to_header(getattr(value, field.name)) for key, field in pairs}
    return list(map(to_header, value)) if isinstance(value, list | tuple) else value


@cache
def _attributes() -> dict[str, str]:
    return {
        key: field.name
        for kind, keys in HEADER.items()
        for key, field in zip(keys.split(), dataclasses.fields(kind), strict=True)
    }


def from_header(value: Any) -> Any:
    """The same data, under the attributes' present names."""
    if isinstance(value, dict):
        return {_attributes().get(key, key): from_header(part) for key, part in value.items()}
    return list(map(from_header, value)) if isinstance(value, list) else value


def layout(arrays: Mapping[str, Any]) -> dict[str, str]:
    return {name: f"{array.dtype}{list(array.shape)}" for name, array in arrays.items()}


def fill[Tree](
    template: Tree, arrays: Mapping[str, np.ndarray], source: object, rings: tuple[str, ...] = ()
) -> Tree:
    """`template` with every array replaced. All of `arrays` must find a place of their shape.

    Those whose names start with one of `rings` may have any length on their second axis.
    """
    wanted = named_arrays(template)
    for name in wanted.keys() & arrays.keys():
        if name.startswith(rings):
            envs, _, *rest = wanted[name].shape
            shape = (envs, arrays[name].shape[1], *rest)
            wanted[name] = jax.ShapeDtypeStruct(shape, wanted[name].dtype)
    sides = layout(arrays), layout(wanted)
    for name in sorted(wanted.keys() | arrays.keys()):
        stored, needed = (side.get(name, "absent") for side in sides)
        if stored != needed:
            raise RunError(f"{source} does not fit: its {name} is {stored}, but should be {needed}")
    return jax.tree.unflatten(jax.tree.structure(template), [arrays[name] for name in wanted])
