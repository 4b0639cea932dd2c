"""A mixer of your own: a sum of the agents' values, with weights that come from the state.

Run it with `python examples/own_mixer.py`.
"""

import jax
import numpy as np

import covey


class WeightedSum(covey.Mixer):
    # The array fields are trained.
    to_weights: jax.Array
    to_bias: jax.Array

    def __init__(self, n_agents, state_size, settings, rng):
        self.to_weights = 0.1 * rng.standard_normal((state_size, n_agents), np.float32)
        self.to_bias = np.zeros((state_size, 1), np.float32)

    def __call__(self, values, state):
        """[row, agent] values and a [row, state_size] state give the team's values, [row, 1]."""
        # Positive weights keep each agent's best action part of the team's best joint action.
        weights = jax.nn.softplus(state @ self.to_weights)
        return (weights * values).sum(-1, keepdims=True) + state @ self.to_bias


covey.register_algorithm("weighted_sum", like="vdn", mixer=WeightedSum)

if __name__ == "__main__":
    payoff = [[0, 1, 0], [1, 2, 1], [0, 1, 5]]
    covey.get_runner(
        "weighted_sum", "games/matrix", env_args={"payoff": payoff}, running_steps=20_000
    ).run()
