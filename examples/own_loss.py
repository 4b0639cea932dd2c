"""A loss term of your own: a preference for one Discrete action, such as standing still.

Run it with `covey train ippo mpe/simple_spread_v3 extra_loss=examples.own_loss:Habit`.
"""

import jax.numpy as jnp

import covey


class Habit(covey.Loss):
    class Settings(covey.SettingGroup):
        habit: int = covey.setting(0, "The action to prefer.", ge=0)
        habit_weight: float = covey.setting(0.05, "How strongly.", ge=0, traced=True)

    def __call__(self, choices, steps, settings):
        """[time, env, agent]. Covey averages it over the steps in which agents acted."""
        preferred = jnp.full_like(steps.actions, settings.habit)
        # An action that is masked has no probability to raise.
        return -settings.habit_weight * jnp.maximum(choices.log_prob(preferred), -20)


if __name__ == "__main__":
    covey.train("ippo", "mpe/simple_spread_v3", running_steps=500_000, extra_loss=Habit)
