"""An encoder of your own: the observation, and learned waves of it.

Run it with `covey train ippo mpe/simple_spread_v3 encoder=examples.own_encoder:Fourier`.
"""

import equinox as eqx
import jax.numpy as jnp

import covey


class Fourier(covey.Encoder):
    class Settings(covey.SettingGroup):
        waves: int = covey.setting(16, "Waves that the encoder adds to the observation.", ge=1)

    phases: eqx.nn.Linear

    def __init__(self, team, settings, key):
        self.phases = eqx.nn.Linear(team.vector_size, settings.waves, key=key)

    def __call__(self, vector, image):
        """One agent's observation in one step, already scaled."""
        phases = self.phases(vector)
        return jnp.concatenate([vector, jnp.sin(phases), jnp.cos(phases)])


if __name__ == "__main__":
    covey.train("ippo", "mpe/simple_spread_v3", running_steps=500_000, encoder=Fourier, waves=8)
