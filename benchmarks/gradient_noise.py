"""The variance of the actor's gradient at one fixed policy, under each of three critics.

    python benchmarks/gradient_noise.py

For each team size on spread, `iac` trains a policy briefly. Each critic is then fitted to that
policy, on five seeds, and frozen. Gradients come from the learner itself, one for each rollout,
with no entropy bonus, clipping or scaling.
"""

import numpy as np
from commands import header, row

from covey.algorithms.optimiser import MOMENTUM
from covey.algorithms.resolve import resolve
from covey.envs.registry import make_task
from covey.maths.intervals import mean_band
from covey.training.trainer import Trainer

SPREAD, SIZES, SEEDS, ROLLOUTS = "mpe/simple_spread_v3", (3, 6, 12), 5, 200
SHARED = {"running_steps": 50_000, "parallels": 32, "optimizer": "adam", "use_obsnorm": False}
SHARED |= {f"{part}_hidden_size": [32] for part in ("representation", "actor", "critic")}
SHARED |= {"use_advnorm": False, "use_grad_clip": False, "ent_coef": 0, "devices": 1}
SHARED |= {"learning_rate_critic": 5e-3}
OWN = {
    "iac": {"gae_lambda": 0.3},
    "central_v": {"gae_lambda": 0.3},
    "coma": {"td_lambda": 0.3, "start_greedy": 0, "end_greedy": 0},
}
NEVER_MOVES = 1e-30


def trained(algo, task, policy=None, **given):
    settings = resolve({"algo": algo, "task": SPREAD}, SHARED | OWN[algo] | given).settings
    trainer = Trainer(settings, task, policy)
    trainer.advance(settings.running_steps)
    return trainer


def gradients(trainer):
    """[rollout, parameter]. The schedule is over, so nothing learns but Adam's running mean."""
    means = []
    for _ in range(ROLLOUTS + 1):
        trainer.advance(2**30, most_rollouts=1)
        means.append(np.array(trainer.state.common.train.state.optimisers[0].mu[0], float))
    means = np.array(means)
    return (means[1:] - MOMENTUM * means[:-1]) / (1 - MOMENTUM)


def interval(values):
    return "{:.3g} ({:.3g} to {:.3g})".format(*mean_band(np.array(values)))


def main():
    header("Agents", "Critic", "Variance", "Squared length of the mean")
    for size in SIZES:
        task = make_task(SPREAD, {"N": size})
        policy = trained("iac", task, learning_rate=1e-3, seed=SEEDS).policy
        for algo in OWN:
            variances, signals = [], []
            for seed in range(SEEDS):
                drawn = gradients(trained(algo, task, policy, learning_rate=NEVER_MOVES, seed=seed))
                variances.append(drawn.var(0, ddof=1).sum())
                signals.append(np.square(drawn.mean(0)).sum() - variances[-1] / ROLLOUTS)
            row(size, f"`{algo}`", interval(variances), interval(signals))


if __name__ == "__main__":
    main()
