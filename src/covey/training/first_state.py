"""A run's first state, built with NumPy so that nothing compiles but the training step."""

from typing import Any

import jax
import numpy as np

from covey.algorithms import extras
from covey.algorithms.limits import Multipliers
from covey.algorithms.protocol import Algorithm
from covey.algorithms.state import TrainState
from covey.core.trajectories import Trajectory
from covey.maths.scaling import RewardScale, Scaling
from covey.policies.policy import Policy
from covey.storage.run_state import Common, Cursor, Faults
from covey.training import contract, sample


def first_train_state(algorithm: Algorithm, policy: Policy, rng: np.random.Generator) -> TrainState:
    settings, spec = algorithm.settings, algorithm.spec
    scales_state = spec.team.state_size and spec.scaled_inputs and algorithm.reads_state
    paid = spec.team.n_agents if settings.individual_rewards else 1
    train = TrainState(
        policy=contract.act(algorithm, policy, 0),
        state=None,
        extras=extras.create(settings, policy, rng),
        state_scaling=Scaling.unknown(spec.team.state_size) if scales_state else None,
        reward_scaling=RewardScale.unknown(paid) if settings.use_rewnorm else None,
        updates=np.int32(0),
        multipliers=Multipliers.first(len(settings.limits)) if settings.limits else None,
        teacher=policy.weights if settings.imitates else None,
    )
    return contract.create(algorithm, train, rng)


def first_common(algorithm: Algorithm, start_from: Policy | None, seed: list[int]) -> Common:
    rng = np.random.default_rng(seed)
    policy = Policy.create(algorithm.spec, rng)
    train = first_train_state(algorithm, policy.adopting(start_from) if start_from else policy, rng)
    none, agents = np.float32(0), algorithm.spec.team.n_agents
    return Common(
        train=train,
        key=rng.integers(2**32, size=2, dtype=np.uint32),
        steps=np.int32(0),
        rollouts=np.int32(0),
        fits_scaling=sample.unfitted(train),
        faults=Faults(none, none, np.zeros(agents, np.float32), none),
        metrics=np.zeros((2, contract.METRIC_SLOTS), np.float32),
    )


def trajectory_shapes(algorithm: Algorithm, cursor: Cursor) -> Trajectory:
    settings, spec, (size, agents, _) = algorithm.settings, algorithm.spec, cursor.memory.shape

    def over(slots: int, tree: Any) -> Any:
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct((slots, *x.shape), x.dtype), tree)

    bits = spec.message_bits
    moves = (
        spec.no_actions(size, agents),
        np.zeros((size, agents, bits), np.int32) if bits else None,
        np.zeros((size, agents), np.float32),
        np.zeros((size, agents if settings.individual_rewards else 1), np.float32),
        np.zeros((size, len(settings.limits)), np.float32) if settings.limits else None,
    )
    actions, messages, log_probs, rewards, costs = over(settings.horizon_size, moves)
    timesteps = over(settings.horizon_size + 1, cursor.timestep)
    memory = jax.ShapeDtypeStruct(cursor.memory.shape, cursor.memory.dtype)
    bonuses = rewards if settings.intrinsic_reward else None
    return Trajectory(timesteps, actions, messages, log_probs, rewards, memory, bonuses, costs)
