"""Random legal play, and the faults that show in a batch's arrays."""

from collections.abc import Iterator

import numpy as np

from covey.core.encoding import action_shape
from covey.core.spaces import NO_BOUND
from covey.core.spec import TeamSpec
from covey.core.trajectories import Observation, Outcome


def random_actions(
    spec: TeamSpec, observation: Observation, rng: np.random.Generator
) -> np.ndarray:
    count = len(observation.vector)
    actions = np.zeros((count, *action_shape(spec)), spec.action_dtype)
    if spec.n_choices:
        legal = spec.action_slots if observation.action_mask is None else observation.action_mask
        chosen = np.where(legal, rng.random((count, *spec.action_slots.shape)), -1).argmax(axis=-1)
        if not spec.has_boxes:
            return chosen.astype(np.int32)
        actions[..., : spec.n_choices] = chosen
    for index, box, place in spec.action_boxes():
        low, high = box.bounds()
        low = np.where(low > -NO_BOUND, low, np.minimum(high, 1) - 2)
        high = np.where(high < NO_BOUND, high, low + 2)
        actions[:, index, place] = rng.uniform(low, high, (count, len(low)))
    return actions


def faults(spec: TeamSpec, observation: Observation, outcome: Outcome) -> Iterator[tuple[int, str]]:
    """The first environment with each kind of fault, and what is wrong with it."""
    for what, values in (
        ("observation", observation.vector),
        ("image", observation.image),
        ("reward", outcome.rewards),
        ("state", observation.state),
    ):
        if values is not None and values.dtype.kind == "f" and not np.isfinite(values).all():
            at = tuple(np.argwhere(~np.isfinite(values))[0].tolist())
            owner = "" if what == "state" else f"agent {spec.names[at[1]]!r}: "
            yield at[0], f"{owner}the {what} holds {'NaN' if np.isnan(values[at]) else values[at]}"
    if observation.action_mask is not None:
        can_act = observation.action_mask.any(axis=-1)
        if not can_act.all():
            stuck = ~can_act.reshape(*can_act.shape[:2], -1).all(axis=-1)
            stuck &= ~(outcome.terminated | outcome.truncated)[:, None]
            if observation.alive is not None:
                stuck &= observation.alive
            for index, agent in np.argwhere(stuck)[:1].tolist():
                yield index, f"agent {spec.names[agent]!r} is alive, but has no legal action"
