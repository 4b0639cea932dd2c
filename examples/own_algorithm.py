"""An algorithm of your own: REINFORCE with a running baseline, and no critic.

Run it with `covey train examples.own_algorithm:Reinforce mpe/simple_spread_v3`.
"""

from typing import NamedTuple

import jax.numpy as jnp

import covey


class State(NamedTuple):
    optimiser: object
    baseline: float


class Reinforce(covey.Algorithm):
    """REINFORCE with a running baseline"""

    class Settings(covey.SettingGroup):
        baseline_rate: float = covey.setting(
            0.1, "How quickly the baseline follows the returns.", gt=0, le=1, traced=True
        )

    def create(self, train, rng):
        return State(self.create_optimiser(train), baseline=0.0)

    def learn(self, train, rollout, clock):
        optimiser, baseline = train.state
        acted = rollout.acted  # [time, env, agent]

        def mean(values):
            return jnp.where(acted, values, 0).sum() / jnp.maximum(acted.sum(), 1)

        # With lambda 1, the values matter only where an episode or the rollout is cut off.
        values = jnp.full((len(acted) + 1, *acted.shape[1:]), baseline)
        returns = self.returns(train, rollout, values, lambda_=1.0)

        def loss(policy):
            log_probs = policy.distribution(rollout).log_prob(rollout.actions)
            return -mean(log_probs * (returns - baseline))

        train, optimiser, metrics = self.improve(train, optimiser, loss, rollout, clock)
        baseline += self.settings.baseline_rate * (mean(returns) - baseline)
        return train._replace(state=State(optimiser, baseline)), metrics | {"baseline": baseline}


if __name__ == "__main__":
    covey.train(Reinforce, "mpe/simple_spread_v3", running_steps=500_000, baseline_rate=0.2)
