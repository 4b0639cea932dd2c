"""A shop, a depot and a factory in a chain meet a year's seasonal demand.

A step is a week, and an action is an order of 0 to 8 pallets from the next stage up. What that
stage has in stock is sent, and arrives two weeks later. Customers who find the shop empty are lost,
and are counted in `stockouts`. Everyone's reward is the chain's profit in dollars, after storage
and deliveries.

The rule is not optimal: it builds no stock ahead of the high season, which can outrun the factory,
and the stages do not time their deliveries together.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import covey
from covey.spaces import Box, Discrete

STAGES, WEEKS, LARGEST_ORDER = ("shop", "depot", "factory"), 52, 8
MARGIN, LORRY = 400, 300  # dollars for a pallet sold, and for a delivery of any size
HOLDING = np.array([40, 20, 10])  # dollars for a pallet that stays a week at each stage
CUSTOMERS, MEAN_DEMAND, SWING, SEASON_WEEKS = 30, 5.5, 3.5, 26
FORECAST_WEEKS = np.array([1, 3, 5, 9])

RULE_GRID = {
    "shop_cover": np.arange(3.5, 7.1, 0.5),
    "upstream_cover": np.arange(2.5, 6.1, 0.5),
    "smallest_order": range(4, 9),
}


class Chain(NamedTuple):
    season_start: jax.Array
    stock: jax.Array
    due_next: jax.Array
    due_later: jax.Array
    asked: jax.Array
    """What each stage was last asked for, by the stage below or by customers."""
    week: jax.Array = 0
    stockouts: jax.Array = 0


def expected_demand(chain, weeks_ahead):
    seasons = chain.season_start + (chain.week + weeks_ahead) / SEASON_WEEKS
    return MEAN_DEMAND + SWING * jnp.sin(2 * jnp.pi * seasons)


class Inventory(covey.Env):
    spec = covey.TeamSpec(
        tuple(covey.AgentSpec(name, Box((9,)), Discrete(LARGEST_ORDER + 1)) for name in STAGES),
        max_steps=WEEKS,
    )

    def reset(self, key):
        usual = jnp.full(len(STAGES), 5)
        return Chain(jax.random.uniform(key), usual, usual, usual, usual)

    def observe(self, chain):
        own = (jnp.arange(len(STAGES)), chain.stock, chain.due_next, chain.due_later, chain.asked)
        columns = jnp.broadcast_arrays(*own, *expected_demand(chain, FORECAST_WEEKS))
        return covey.Observation(jnp.stack(columns, axis=1))

    def step(self, chain, orders, key):
        demand = jax.random.bernoulli(key, expected_demand(chain, 0) / CUSTOMERS, (CUSTOMERS,))
        asked = jnp.append(demand.sum(), orders[:-1])
        available = chain.stock + chain.due_next
        sent = jnp.minimum(asked, available)
        chain = chain._replace(
            stock=available - sent,
            due_next=chain.due_later,
            due_later=jnp.append(sent[1:], orders[-1]),  # the factory never lacks materials
            asked=asked,
            week=chain.week + 1,
            stockouts=chain.stockouts + asked[0] - sent[0],
        )
        costs = HOLDING @ chain.stock + LORRY * (chain.due_later > 0).sum()
        profit = jnp.full(len(STAGES), MARGIN * sent[0] - costs, jnp.float32)
        info = {"stockouts": chain.stockouts}
        return chain, covey.Outcome(profit, False, chain.week == WEEKS, info)


def rule(observation, shop_cover=6.5, upstream_cover=3.5, smallest_order=8):
    """Order up to some weeks' worth of the expected demand, once that fills enough of a lorry."""
    stage, stock, due_next, due_later, _, *forecasts = observation
    weekly = np.choose(np.int32(stage), forecasts)
    wanted = weekly * np.where(stage == 0, shop_cover, upstream_cover)
    order = np.rint(wanted - stock - due_next - due_later).clip(0, LARGEST_ORDER)
    return (order * (order >= smallest_order)).astype(int)
