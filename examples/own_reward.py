"""An intrinsic reward of your own: random network distillation (Burda et al. 2018).

One network learns to predict another, which never changes. Its error is large in observations
that the team has seldom reached, and that error is the reward. Run it with
`covey train ippo lbf/Foraging-8x8-2p-2f-v3 intrinsic_reward=examples.own_reward:Novelty`.
"""

import equinox as eqx
import jax
import jax.numpy as jnp

import covey


class Novelty(covey.IntrinsicReward):
    class Settings(covey.SettingGroup):
        novelty_weight: float = covey.setting(
            1.0, "Multiplies the reward for new observations.", ge=0, traced=True
        )

    target: eqx.nn.MLP
    predictor: eqx.nn.MLP
    frozen = ("target",)

    def __init__(self, team, settings, key):
        self.target, self.predictor = (
            eqx.nn.MLP(team.vector_size, 16, width_size=32, depth=1, key=own)
            for own in jax.random.split(key)
        )

    def loss(self, steps, settings):
        """[time, env, agent]. Covey trains the weights on it after each rollout."""

        def error(vector):
            return jnp.square(self.predictor(vector) - self.target(vector)).mean()

        return jnp.vectorize(error, signature="(feature)->()")(steps.next_observations)

    def __call__(self, steps, settings):
        return settings.novelty_weight * self.loss(steps, settings)


if __name__ == "__main__":
    task = "lbf/Foraging-8x8-2p-2f-v3"
    covey.train("ippo", task, running_steps=500_000, intrinsic_reward=Novelty, novelty_weight=0.1)
