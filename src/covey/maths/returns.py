"""The one lambda-return behind GAE, TD(lambda) and one-step targets."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float


def lambda_returns(
    rewards: Float[Array, "time ..."],
    next_values: Float[Array, "time ..."],
    bootstrap: Bool[Array, "time ..."],
    goes_on: Bool[Array, "time ..."],
    gamma: float,
    lambda_: float,
) -> Float[Array, "time ..."]:
    """G[t] = r[t] + gamma * ((1 - lambda) * next_values[t] + lambda * G[t + 1]).

    `bootstrap[t]` is false where step t reached a terminal state. `goes_on[t]` is false where it
    ended the episode in any way, so that the trace stops there.
    """
    discounts = gamma * bootstrap
    traces = jnp.broadcast_to(discounts * lambda_ * goes_on, next_values.shape)
    certain = rewards + (discounts - traces) * next_values

    def back(later: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        value = step[0] + step[1] * later
        return value, value

    return jax.lax.scan(back, next_values[-1], (certain, traces), reverse=True)[1]
