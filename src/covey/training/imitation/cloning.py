"""Behaviour cloning: fit a policy to demonstrations, and stop before it learns their noise."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from covey.algorithms import optimiser
from covey.algorithms.updates import without_last_slot
from covey.config.settings import Settings
from covey.core.trajectories import Array, Trajectory
from covey.maths.distributions import IMPOSSIBLE, Categorical, Distribution, Factored, Mixed, pick
from covey.policies.policy import Policy
from covey.training.imitation.demonstrations import Demonstrations, first_slots

LEARNING_RATE, UPDATES_IN_A_ROUND = 5e-3, 100
ROWS, ROWS_WITH_IMAGES = 512, 64
"""About how many agents' steps a batch holds."""
SEQUENCE, FEWEST_SEQUENCES = 32, 4
STRETCH, HELD_OUT_EVERY, HELD_OUT_BATCHES = 128, 10, 16
SMOOTHING = 0.05
"""The chance left to all legal actions, so that the policy can still find better ones."""
NOISE, LEAST_NOISE = 0.25, 0.02
"""Likewise for a Box: its deviation, as a share of that of the teacher's actions."""
SMALL_ERROR, TANH_REACH = 0.01, 0.995


class Fit(NamedTuple):
    """Means over held-out steps."""

    loss: Array
    error: Array
    """The share of choices that differ from the teacher's, or with none, the mean distance."""


def _exploration(lessons: Demonstrations) -> np.ndarray:
    """[agent, dimension]: the logarithm of the deviation with which Box actions start."""
    acted = lessons.acted[..., None]
    count = np.maximum(acted.sum(0), 1)
    mean = lessons.actions.sum(0) / count
    variance = np.square(lessons.actions - mean).sum(0, where=acted) / count
    return np.log(np.maximum(NOISE * np.sqrt(variance), LEAST_NOISE), dtype="f4")


def mistakes(choices: Distribution, actions: Array, log_std: Array | None) -> Fit:
    """The loss and the error of each step, [time, env, agent]."""
    if isinstance(choices, Mixed):
        chosen, numbers = choices.split(actions)
        discrete = mistakes(choices.discrete, chosen.astype(jnp.int32), None)
        return discrete._replace(loss=discrete.loss + mistakes(choices.box, numbers, log_std).loss)
    if isinstance(choices, Factored):
        parts = mistakes(choices.parts, actions, None)
        return Fit(parts.loss.sum(-1), parts.error.max(-1))
    if isinstance(choices, Categorical):
        legal = choices.log_probs > IMPOSSIBLE / 2
        log_probs = jnp.where(legal, choices.log_probs, 0)
        of_all = log_probs.sum(0) / jnp.maximum(legal.sum(0), 1)
        loss = -(1 - SMOOTHING) * pick(log_probs, actions) - SMOOTHING * of_all
        return Fit(loss, (choices.mode() != actions).astype(jnp.float32))
    # Rules jump from one action to another, which a squared error would smear.
    errors, size = choices.mode() - actions, jnp.maximum(choices.mask.sum(-1), 1)
    loss = jnp.hypot(errors, SMALL_ERROR) + 0.1 * jnp.square(choices.log_std - log_std)
    return Fit((choices.mask * loss).sum(-1), jnp.abs(errors).sum(-1) / size)


def _score(
    weights: Any, policy: Policy, batch: Trajectory, counted: Array, log_std: Array | None
) -> tuple[Array, tuple[Fit, Array]]:
    """The mean loss over the slots that are `counted`, the fit, and the memory that is left."""
    policy, timesteps = replace(policy, weights=weights), without_last_slot(batch.timesteps)
    timesteps, actions = policy.with_own_fingerprint(timesteps), batch.actions
    outputs, left = weights.network(policy.inputs(timesteps), batch.memory, timesteps.ended)
    choices = policy.action_distribution(outputs, batch.messages, policy.legal(timesteps))
    if policy.spec.continuous and weights.log_std is None:  # a tanh never reaches its bounds
        actions = jnp.clip(actions, -TANH_REACH, TANH_REACH)
    counted = batch.acted & counted[..., None]
    each = mistakes(choices, actions, log_std)
    fit = Fit(*(jnp.where(counted, x, 0).sum() / jnp.maximum(counted.sum(), 1) for x in each))
    return fit.loss, (fit, left[-1])


class Split(NamedTuple):
    """Every tenth episode is held out, with long ones counted in stretches."""

    learned: Array
    tested: Array
    """[slot] each. Where there is too little to hold any out, both are all true."""
    test_starts: Array

    @classmethod
    def of(cls, ended: np.ndarray) -> Split:
        starts = (np.arange(len(ended)) - first_slots(ended)) % STRETCH == 0
        starts &= ~ended
        held = np.cumsum(starts) % HELD_OUT_EVERY == 0
        tested = held | ~held.any()
        return cls(~held, tested, np.flatnonzero(starts & tested))


@dataclass(frozen=True)
class _Rounds:
    """The shapes of the batches, and the optimiser's settings."""

    settings: Any
    lanes: int
    length: int
    test_length: int

    def __call__(
        self, carry: tuple, policy: Policy, data: tuple, starts: Array, rates: Array
    ) -> tuple[tuple, Fit]:
        """An update for each of `rates`, and then a test. `starts` is [update, lane]."""
        lessons, split, log_std = data

        def window(starts: Array, length: int, memory: Array, counts: Array) -> tuple:
            at = (starts + np.arange(length)[:, None]) % lessons.slots
            return policy, lessons.window(starts, length, memory), counts[at], log_std

        def update(carry: tuple, given: tuple[Array, Array]) -> tuple[tuple, None]:
            weights, state, memory = carry
            batch = window(given[0], self.length, memory, split.learned)
            gradients, (_, memory) = jax.grad(_score, has_aux=True)(weights, *batch)
            moved = optimiser.descend(self.settings, weights, gradients, state, given[1])
            return (*moved[:2], memory), None

        carry = jax.lax.scan(update, carry, (starts, rates))[0]
        blank = policy.weights.network.empty_memory(len(split.test_starts))
        tested = window(split.test_starts, self.test_length, blank, split.tested)
        return carry, _score(carry[0], *tested)[1][0]


def clone(
    settings: Settings, policy: Policy, lessons: Demonstrations, rng: np.random.Generator
) -> tuple[Policy, float]:
    """The policy that imitates best on held-out steps, and its error there."""
    spec, ended = policy.spec, lessons.timesteps.ended
    slots = (ROWS_WITH_IMAGES if spec.team.image_shape else ROWS) // spec.team.n_agents
    first, split = first_slots(ended), Split.of(ended)
    longest = int((np.arange(len(ended)) - first).max()) + 1
    length = min(SEQUENCE, longest) if spec.architecture.memory_size else 1
    lanes, test_length = max(slots // length, FEWEST_SEQUENCES), min(longest, STRETCH)
    tests = max(HELD_OUT_BATCHES * lanes * length // test_length, 1)
    split = split._replace(test_starts=rng.permutation(split.test_starts)[:tests])
    log_std = _exploration(lessons)[:, spec.team.n_choices :] if spec.team.has_boxes else None
    data = jax.device_put((lessons, split, log_std))

    own = settings.replacing({"optimizer": "muon", "weight_decay": 0.0})
    one_round = jax.jit(_Rounds(own, lanes, length, test_length).__call__)
    run = partial(one_round, policy=policy.for_play(greedy=True), data=data)
    weights, memory = policy.weights, policy.weights.network.empty_memory(lanes)
    carry, tried = (weights, optimiser.initial_state(own, weights), memory), list[Any]()
    origins, total = rng.choice(first, lanes), settings.imitation_updates
    for done in range(0, total, UPDATES_IN_A_ROUND):
        updates = done + np.arange(UPDATES_IN_A_ROUND)
        if length > 1:  # each lane reads on through the log, and keeps its memory
            starts = (origins + length * updates[:, None]) % lessons.slots
        else:
            starts = rng.integers(lessons.slots, size=(len(updates), lanes))
        rates = LEARNING_RATE * np.maximum(1 - updates / total, 0)
        carry, fit = run(carry, starts=starts.astype("i4"), rates=rates.astype("f4"))
        tried = [min([*tried, (float(fit.loss), float(fit.error), carry[0])], key=lambda x: x[0])]
    _, error, weights = tried[0]
    return replace(policy, weights=jax.tree.map(np.array, weights)), error
