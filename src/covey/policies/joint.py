"""A team's distribution over joint actions: a mixture of products, one a signal or message."""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np

from covey.core.encoding import decode_action, encode_action
from covey.core.errors import TaskError
from covey.core.spaces import Space, boxes, choices
from covey.core.spec import TeamSpec

MOST_JOINT_ACTIONS = 1_000_000
MOST_CONTEXTS = 65_536

Context = tuple[int, ...]


def action_count(space: Space) -> int | float:
    return math.inf if boxes(space) else math.prod(part.n for part in choices(space))


@dataclass(frozen=True)
class JointDistribution:
    spec: TeamSpec
    """The acting agents, in the order of the axes of `probabilities`."""
    agents: tuple[Any, ...]
    """Their keys, as the observations had them."""
    factors: tuple[np.ndarray, ...]
    """The distributions of what the agents share: the signal, then each bit of each message."""
    given: Callable[[Context], list[np.ndarray]]
    """Each agent's [action] or [part, action] probabilities, given a value for each factor."""

    @property
    def size(self) -> int:
        """The number of joint actions."""
        return int(math.prod(action_count(agent.action_space) for agent in self.spec.agents))

    def _parts(self, context: Context) -> list[list[np.ndarray]]:
        """For each agent, the unpadded probabilities of each part of its action."""
        agents = []
        for name, table, parts in zip(self.agents, self.given(context), self._choices, strict=True):
            rows, sizes = np.atleast_2d(table), [part.n for part in parts]
            own = [row[:size] for row, size in zip(rows, sizes, strict=False)]
            if list(map(len, own)) != sizes or any(abs(row.sum() - 1) > 1e-8 for row in own):
                raise TaskError(f"{name}'s probabilities do not fit its actions, which are {sizes}")
            agents.append(own)
        return agents

    @cached_property
    def _choices(self) -> list[tuple]:
        return [choices(agent.action_space) for agent in self.spec.agents]

    @cached_property
    def _mixture(self) -> list[tuple[float, list[list[np.ndarray]]]]:
        possible = [np.flatnonzero(factor).tolist() for factor in self.factors]
        if (count := math.prod(map(len, possible))) > MOST_CONTEXTS:
            raise TaskError(
                f"the team can share {count:,} different signals and messages, and Covey sums "
                f"over at most {MOST_CONTEXTS:,}; sample() still works"
            )
        return [
            (
                math.prod(f[v] for f, v in zip(self.factors, context, strict=True)),
                self._parts(context),
            )
            for context in itertools.product(*possible)
        ]

    def _refuse_past_limit(self, size: float) -> None:
        if size > MOST_JOINT_ACTIONS:
            raise TaskError(
                f"there are {size:,} joint actions, and Covey enumerates at most "
                f"{MOST_JOINT_ACTIONS:,}; sample() and probability() still work"
            )

    @cached_property
    def probabilities(self) -> np.ndarray:
        """One axis for each agent. A MultiDiscrete agent's axis runs over its combinations."""
        self._refuse_past_limit(self.size)
        total = sum(
            weight * reduce(np.multiply.outer, itertools.chain(*agents))
            for weight, agents in self._mixture
        )
        return np.reshape(total, [len(marginal) for marginal in self.marginals.values()])

    @cached_property
    def marginals(self) -> dict[Any, np.ndarray]:
        self._refuse_past_limit(max(action_count(a.action_space) for a in self.spec.agents))
        return {
            name: np.ravel(
                sum(w * reduce(np.multiply.outer, agents[index]) for w, agents in self._mixture)
            )
            for index, name in enumerate(self.agents)
        }

    @property
    def kl_from_product(self) -> float:
        """The KL divergence from the product of the marginals, in nats: 0 for private sampling."""
        joint = self.probabilities
        product = reduce(np.multiply.outer, self.marginals.values())
        possible = joint > 0
        return max(float(joint[possible] @ np.log(joint[possible] / product[possible])), 0.0)

    def log_probability(self, actions: Mapping[Any, Any]) -> float:
        """Of one joint action, given by agent name."""
        names, actions = self.spec.names, {str(key): action for key, action in actions.items()}
        if set(actions) != set(names):
            raise TaskError(f"a joint action needs one action for each of {', '.join(names)}")
        try:
            chosen = [encode_action(self.spec, i, actions[name]) for i, name in enumerate(names)]
        except ValueError as error:
            raise TaskError(str(error)) from None
        terms = []
        with np.errstate(divide="ignore"):
            for weight, agents in self._mixture:
                each = [
                    part[at]
                    for parts, own in zip(agents, chosen, strict=True)
                    for part, at in zip(parts, np.atleast_1d(own), strict=False)
                ]
                terms.append(np.log([weight, *each]).sum())
        return float(np.logaddexp.reduce(terms))

    def probability(self, actions: Mapping[Any, Any]) -> float:
        return math.exp(self.log_probability(actions))

    def sample(self, seed: int | np.random.Generator | None = None) -> dict[Any, Any]:
        """One joint action, by agent name."""
        generator = np.random.default_rng(seed)

        def draw(distributions: Any) -> tuple[int, ...]:
            return tuple(int(generator.choice(len(each), p=each)) for each in distributions)

        drawn = [np.array(draw(parts)) for parts in self._parts(draw(self.factors))]
        return {
            name: decode_action(self.spec, index, drawn[index])
            for index, name in enumerate(self.agents)
        }
