"""A critic of your own: it counts the teammates' actions, whoever took them.

Run it with `python examples/own_critic.py`.
"""

import numpy as np

import covey


def with_teammates_actions(context):
    """The history, the state, and how many teammates chose each action."""
    others = 1 - np.eye(context.actions.shape[2], dtype=np.float32)
    return context.central.plus(own=others @ context.actions)


def advantage(q, v):
    """Takes one estimate for each estimator, in units of reward."""
    return q.value - v.value


critic = covey.Critic(
    estimators=(
        covey.Estimator("q", with_teammates_actions),
        covey.Estimator("v", lambda context: context.central),
    ),
    advantage=advantage,
)
covey.register_algorithm("counting_critic", like="coma", critic=critic)

if __name__ == "__main__":
    payoff = [[0, 1, 0], [1, 2, 1], [0, 1, 5]]
    covey.get_runner(
        "counting_critic", "games/matrix", env_args={"payoff": payoff}, running_steps=200_000
    ).run()
