"""Time every algorithm on every family: start-up, compiling, steps/s, memory and share of peak.

    python benchmarks/matrix.py [--all] [--algo NAME ...] [--family NAME ...]

Each pairing comes in eight forms: feed-forward or recurrent, a small or a large team, and through
the command or Python. By default each pairing runs in one form, rotated so that every family meets
all eight. `--all` runs all eight of each.
"""

import argparse
import itertools
import shutil
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
from commands import header, row, train

from covey.algorithms.registry import ALGORITHMS, find_algorithm
from covey.algorithms.resolve import resolve
from covey.envs.registry import make_task
from covey.maths.shards import Shards
from covey.policies.policy import Policy
from covey.training.first_state import first_train_state

SIX_PLAYERS = np.random.default_rng(0).integers(10, size=(3,) * 6).tolist()
TEAMS = {
    "mpe": [("simple_spread_v3", {}), ("simple_spread_v3", {"N": 12})],
    "lbf": [("Foraging-8x8-2p-2f-v3", {}), ("Foraging-20x20-9p-6f-v3", {})],
    "rware": [("rware-tiny-2ag-v2", {}), ("rware-medium-12ag-v2", {})],
    "smax": [("3m", {}), ("10m_vs_11m", {})],
    "games": [("penalty", {}), ("matrix", {"payoff": SIX_PLAYERS})],
}
FORMS = list(itertools.product((False, True), repeat=3))
OPERATIONS_A_RUN, MOST_STEPS, LEAST_ROLLOUTS = 4e10, 200_000, 8


def matrix_peak(size=2048):
    """Operations a second in one large float32 product, on every core."""
    product, square = jax.jit(lambda x: x @ x), jax.numpy.ones((size, size))
    seconds = []
    for _ in range(8):
        began = time.perf_counter()
        product(square).block_until_ready()
        seconds.append(time.perf_counter() - began)
    return 2 * size**3 / min(seconds)


def multiply_adds(networks, agents):
    """In one forward pass for a team. The state's weights are applied once, not for each agent."""
    matrices = [(path, x) for path, x in jax.tree.leaves_with_path(networks) if x.ndim == 3]
    return sum(x[0].size * (1 if "shared" in str(path) else agents) for path, x in matrices)


def operations_a_step(settings, spec):
    """Of the networks' matrix products. A pass with gradients counts as three forward passes."""
    kind, rng = find_algorithm(settings.algo).load(), np.random.default_rng(0)
    algorithm = kind(settings, kind.policy_spec(settings, spec), Shards())
    train = first_train_state(algorithm, Policy.create(algorithm.spec, rng), rng)
    actor = multiply_adds(train.policy.weights, spec.n_agents)
    target = train.state.target is not None
    if settings.applies("critic_hidden_size"):
        critic = multiply_adds(train.state.critic, spec.n_agents)
        judging = critic * (1 + target) + actor * settings.applies("td_lambda")
        return 2 * (actor + judging + 3 * settings.n_epochs * (actor + critic))
    passes = settings.n_epochs
    if settings.replay:
        passes = settings.batch_size * (settings.sequence_length + 1) / settings.training_frequency
    return 2 * (actor + passes * (3 + target) * (actor + multiply_adds(train.state.mixing, 1)))


def measure(scratch, peak, algo, family, recurrent, large, in_python):
    task_id, env_args = TEAMS[family][large]
    task, given = f"{family}/{task_id}", {"env_args": env_args, "use_rnn": recurrent}
    settings = resolve({"algo": algo, "task": task}, given).settings
    spec = make_task(task, env_args).spec
    operations = operations_a_step(settings, spec)
    least = LEAST_ROLLOUTS * settings.parallels * settings.horizon_size
    steps = int(max(min(OPERATIONS_A_RUN / operations, MOST_STEPS), least))
    given |= {"running_steps": steps, "log_interval": steps // 4, "eval_interval": steps}
    trained = train(scratch / "run", algo, task, in_python=in_python, **given)
    share = trained.steps_per_second * operations / peak
    row(
        f"`{algo}`{', GRU' * recurrent}",
        f"{family}, {spec.n_agents}",
        "Python" if in_python else "command",
        *(f"{trained.start_up:.1f}", f"{trained.compiling:.1f}"),
        *(f"{trained.steps_per_second:,.0f}", f"{trained.peak_gb:.2f}", f"{share:.0%}"),
    )
    shutil.rmtree(trained.run)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", action="store_true")
    parser.add_argument("--algo", nargs="+", choices=ALGORITHMS, default=ALGORITHMS)
    parser.add_argument("--family", nargs="+", choices=TEAMS, default=TEAMS)
    chosen, peak = parser.parse_args(), matrix_peak()
    print(f"The matrix peak is {peak / 1e9:.0f} GFLOP/s.")
    names = "Algorithm", "Family, agents", "Through", "Start-up, s", "Compile, s"
    header(*names, "Steps/s", "Peak GB", "Share of peak")
    with tempfile.TemporaryDirectory() as scratch:
        for (across, family), (down, algo) in itertools.product(
            *map(enumerate, (TEAMS, ALGORITHMS))
        ):
            if family in chosen.family and algo in chosen.algo:
                for form in FORMS if chosen.all else [FORMS[(down + 3 * across) % len(FORMS)]]:
                    measure(Path(scratch), peak, algo, family, *form)


if __name__ == "__main__":
    main()
