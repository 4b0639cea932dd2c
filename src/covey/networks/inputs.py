"""What a network reads."""

from dataclasses import replace
from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from covey.core.trajectories import Array
from covey.maths.scaling import Scaling


def join(*parts: Array | None) -> Array:
    """Join features on the last axis, broadcasting the other axes. None parts are left out."""
    given = [part for part in parts if part is not None]
    leading = np.broadcast_shapes(*(part.shape[:-1] for part in given))
    return jnp.concatenate([jnp.broadcast_to(p, (*leading, p.shape[-1])) for p in given], -1)


class Inputs(eqx.Module):
    """The features of each agent in each slot."""

    own: Array
    """[time, env, agent, feature]"""
    shared: Array | None = None
    """[time, env, feature], read by every agent but multiplied only once."""
    image: Array | None = None
    """[time, env, agent, height, width, channel], in the task's units and type, to save memory."""
    image_scaling: Scaling | None = None
    """[time, env, agent, channel]"""
    waiting: Array | None = None
    """[time, env, agent]: where it is another's turn, so that the slot is not remembered."""
    probs: Array | None = None
    """[time, env, agent, action]: the policy under which a critic values actions."""
    observed: int = eqx.field(static=True, default=0)
    """How many of the first features of `own` are the observation, which an encoder reads."""
    own_image: bool = eqx.field(static=True, default=True)
    all_images: bool = eqx.field(static=True, default=False)

    def plus(self, own: Array | None = None, shared: Array | None = None) -> Self:
        """These inputs with more features."""
        shared = self.shared if shared is None else join(self.shared, shared)
        return replace(self, own=join(self.own, own), shared=shared)
