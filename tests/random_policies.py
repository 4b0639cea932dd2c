"""Untrained policies of every shape, with random weights large enough to matter."""

from dataclasses import replace

import jax
import numpy as np

from covey.algorithms.registry import find_algorithm
from covey.algorithms.resolve import resolve
from covey.core.spaces import Box, Composite, Discrete, MultiDiscrete, choices, to_gymnasium
from covey.core.spec import AgentSpec, TeamSpec
from covey.maths.scaling import Scaling
from covey.policies.policy import Policy
from covey.storage.policy_file import Origin, save_policy


def team(observations, actions, names=("left", "right")):
    return TeamSpec(tuple(map(AgentSpec, names, observations, actions, strict=False)))


VECTORS = Box((7,), -2, 2), Box((2, 2), -2, 2)
CAMERA = Box((3, 9, 12), 0, 255, "uint8")
PLAIN = team(VECTORS, (Discrete(5), Discrete(3, start=1)))
CONTINUOUS = team(VECTORS, (Box((3,), (0.0, -4.0, -np.inf), (1.0, 2.0, np.inf)), Box((1,), -1, 1)))
SEVERAL = team(
    VECTORS,
    (
        MultiDiscrete((Discrete(4), Discrete(2, start=-1), Discrete(3)), (3,)),
        MultiDiscrete((Discrete(2), Discrete(5)), (2,)),
    ),
)
MODE_AND_AMOUNT = Composite((Discrete(3, start=1), Box((2,), 0, 4)), ("mode", "amount"))
MIXED_ACTIONS = team(
    (*VECTORS, VECTORS[0]),
    (Composite((Box((), -9, 9, "int64"), MODE_AND_AMOUNT, Discrete(2))), Discrete(4), Box((1,))),
    ("left", "right", "dial"),
)
CAMERAS = team((CAMERA, CAMERA), (Discrete(5), Discrete(4)))
MIXED = team(
    (
        Composite((CAMERA, Discrete(3, start=2), VECTORS[0]), ("camera", "gear", "position")),
        Composite((Box((8, 10, 1), 0, 1), SEVERAL.agents[1].action_space)),
    ),
    (Discrete(5), Discrete(4)),
)


def save_random_policy(path, spec, algo="iac", task="mpe/simple_spread_v3", **settings):
    small = {"representation_hidden_size": [11], "recurrent_hidden_size": 6, "use_rnn": False}
    has_actor = "actor_hidden_size" in find_algorithm(algo).settings.model_fields
    small["actor_hidden_size" if has_actor else "q_hidden_size"] = [9]
    resolved = resolve({"algo": algo, "task": task}, small, settings).settings
    rng = np.random.default_rng(0)
    policy = Policy.create(find_algorithm(resolved.algo).load().policy_spec(resolved, spec), rng)

    def shaken(leaf):
        spread = 0.3 if leaf.size < 300 else 0.03
        return (leaf + rng.normal(0, spread, leaf.shape)).astype(np.float32)

    def fitted(scaling, size):
        centre, scale = size * rng.uniform(0.5, 2, (2, *scaling.scale.shape)).astype(np.float32)
        return Scaling(centre, scale, np.full_like(scale, 10))

    policy = replace(
        policy,
        weights=jax.tree.map(shaken, policy.weights),
        scaling=policy.scaling and fitted(policy.scaling, 1),
        image_scaling=policy.image_scaling and fitted(policy.image_scaling, 50),
        epsilon=np.float32(0.3),
        progress=np.float32(0.7),
    )
    save_policy(path, policy, Origin(algo, task, resolved.env_args, "mean", 0))
    return path


def random_steps(spec, count, seed):
    """Observations and action masks, by agent, for `count` steps."""
    rng = np.random.default_rng(seed)
    spaces = {agent.name: to_gymnasium(agent.observation_space) for agent in spec.agents}
    for index, space in enumerate(spaces.values()):
        space.seed(100 * seed + index)

    def mask(space):
        if not choices(space):
            return None
        parts = [rng.permutation(part.n) <= rng.integers(part.n + 2) for part in choices(space)]
        return np.concatenate(parts)

    for _ in range(count):
        observations = {name: space.sample() for name, space in spaces.items()}
        yield observations, {agent.name: mask(agent.action_space) for agent in spec.agents}
