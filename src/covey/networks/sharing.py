"""Parameter sharing: a map from each agent to one of a stack of parameter sets."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from covey.core.spec import TeamSpec
from covey.core.trajectories import Array

AGENT_AXIS = 2


@dataclass(frozen=True)
class Sharing:
    set_of_agent: tuple[int, ...]

    @classmethod
    def of(cls, spec: TeamSpec, mode: bool | str) -> Self:
        labels = [
            agent.group_name if mode == "group" else "all" if mode else agent.name
            for agent in spec.agents
        ]
        order = list(dict.fromkeys(labels))
        return cls(tuple(map(order.index, labels)))

    @property
    def n_sets(self) -> int:
        return max(self.set_of_agent) + 1

    def stack[Tree](self, create: Callable[[], Tree]) -> Tree:
        """Fresh parameters for each set, stacked on a new first axis."""
        return jax.tree.map(lambda *each: np.stack(each), *(create() for _ in range(self.n_sets)))

    def apply[Tree](self, function: Callable[[Any, Any], Tree], stacked: Any, inputs: Any) -> Tree:
        """Call `function(parameters, inputs)` for each set, on [time, env, agent, ...] arrays."""
        if self.n_sets == 1:
            return function(jax.tree.map(lambda leaf: leaf[0], stacked), inputs)
        sets = np.array(self.set_of_agent)
        members = [np.flatnonzero(sets == index) for index in range(self.n_sets)]
        width = max(map(len, members))
        # Smaller sets repeat their members; the repeats' outputs are dropped.
        table = np.stack([np.resize(own, width) for own in members])
        place = np.argmax(table.ravel() == np.arange(len(sets))[:, None], axis=1)
        grouped = jax.tree.map(lambda leaf: leaf[:, :, table], inputs)
        outputs = jax.vmap(function, (0, AGENT_AXIS), AGENT_AXIS)(stacked, grouped)
        return jax.tree.map(lambda x: jax.lax.collapse(x, 2, 4)[:, :, place], outputs)

    def pool[Tree](self, tree: Tree) -> Tree:
        """Give each agent the sum over its parameter set, along each array's first axis."""
        same = np.equal.outer(self.set_of_agent, self.set_of_agent)

        def pool(rows: Array) -> Array:
            return jnp.where(same.reshape(same.shape + (1,) * (rows.ndim - 1)), rows, 0).sum(1)

        return jax.tree.map(pool, tree)
