"""From checked options to the environment."""

from covey.config.validation import Model
from covey.envs.base import Env
from covey.envs.builtin.games import options as config
from covey.envs.builtin.games.rules import BlindCook, DecTiger, MatrixGame, TwoStep, TwoStoves


def make(options: Model) -> Env:
    match options:
        case config.TwoStovesOptions():
            return TwoStoves(options.max_cycles)
        case config.BlindCookOptions():
            return BlindCook(options.dishes)
        case config.TwoStepOptions():
            return TwoStep()
        case config.DecTigerOptions():
            return DecTiger(options.horizon)
        case config.MatrixOptions() | config.ClimbingOptions() | config.PenaltyOptions():
            return MatrixGame(options.payoff, options.max_cycles)
    raise TypeError(f"{options!r} are not a game's options")
