"""How the environments of one run are spread over devices."""

from dataclasses import dataclass

import jax
from jax.flatten_util import ravel_pytree

from covey.core.trajectories import Array

AXIS = "environments"


@dataclass(frozen=True)
class Shards:
    """With a count above 1, its methods work only inside `jax.shard_map` over `AXIS`."""

    count: int = 1

    def sum[Tree](self, tree: Tree) -> Tree:
        """Add float arrays over the devices, in one exchange, since each has a fixed cost."""
        if self.count == 1:
            return tree
        flat, unravel = ravel_pytree(tree)
        return unravel(jax.lax.psum(flat, AXIS))

    def own(self, array: Array) -> Array:
        """This device's part of the first axis of an array that every device holds whole."""
        if self.count == 1:
            return array
        return array.reshape(self.count, -1, *array.shape[1:])[jax.lax.axis_index(AXIS)]
