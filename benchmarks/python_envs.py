"""Outside environments: that they learn, and how fast they train.

    python benchmarks/python_envs.py [mpe2] [lbforaging] [jaxmarl] [images] [speed]
                                     [--xuance PYTHON]

PYTHON is an interpreter that has xuance==1.4.4 and pettingzoo==1.24.3. With it, XuanCe's own
IAC config is timed in both libraries. Speeds leave out start-up, compiling and
evaluation on every side, and count no reset as a step.
"""

import argparse
import json
import multiprocessing
import subprocess
import tempfile
import time

import numpy as np

import covey

SPREAD = "pettingzoo/mpe2.simple_spread_v4"
SECONDS = 4.0
PURSUIT = {"x_size": 7, "y_size": 7, "n_pursuers": 2, "n_evaders": 3, "obs_range": 9}
PURSUIT |= {"surround": False, "n_catch": 1, "max_cycles": 15}
LESSONS = {
    "mpe2": (
        SPREAD,
        {"running_steps": 300_000, "horizon_size": 5, "learning_rate": 4e-3}
        | {"gamma": 0.85, "gae_lambda": 0.3, "ent_coef": 0.02},
    ),
    "lbforaging": (
        "gymnasium/lbforaging:Foraging-5x5-2p-1f-v3",
        {"running_steps": 300_000, "horizon_size": 5, "learning_rate": 3e-3}
        | {"gamma": 0.95, "gae_lambda": 0.8, "ent_coef": 0.01, "use_obsnorm": True},
    ),
    "jaxmarl": (
        "jaxmarl/coin_game",
        {"running_steps": 1_000_000, "horizon_size": 10, "learning_rate": 3e-3}
        | {"gamma": 0.9, "gae_lambda": 0.5, "ent_coef": 0.01},
    ),
    "images": (
        "pettingzoo/pettingzoo.sisl.pursuit_v6",
        {"running_steps": 30_000, "horizon_size": 4, "learning_rate": 3e-3, "env_args": PURSUIT}
        | {"gamma": 0.85, "gae_lambda": 0.5, "ent_coef": 0.01},
    ),
}
TEST_EPISODES = 100

IN_XUANCE = """
import json, os, sys, time, types, xuance
if __name__ == "__main__":
    options = types.SimpleNamespace(**json.loads(sys.argv[1]))
    runner = xuance.get_runner("iac", "mpe", "simple_spread_v3", parser_args=options)
    runner.agent.train(20)
    began = time.perf_counter()
    runner.agent.train(300)
    speed = 300 * runner.n_envs / (time.perf_counter() - began)
    runner.envs.close()
    config = os.path.join(xuance.__path__[0], "configs/iac/mpe/simple_spread_v3.yaml")
    print(json.dumps([speed, config]))
"""


def learn(name, folder):
    task, settings = LESSONS[name]
    quiet = {"verbose": False, "log_dir": folder, "eval_interval": settings["running_steps"]}
    result = covey.get_runner("iac", task, parallels=32, **quiet, **settings).run()
    random_team = covey.Team(dict.fromkeys(result.policy.spec.names, covey.RandomAgent()))
    print(f"{name}: iac on {task}, {result.steps:,} steps in {result.seconds:.0f} s")
    for label, team in (("random", random_team), ("trained", result.policy)):
        score = covey.evaluate(team, task, TEST_EPISODES, env_args=settings.get("env_args"))
        print(f"  {label}: {score}", flush=True)


def spread():
    from mpe2 import simple_spread_v4

    return simple_spread_v4.parallel_env()


def play_bare(unwrapped):
    """Steps a second of one process that does nothing but step with ready-made actions."""
    from pettingzoo.utils.conversions import aec_to_parallel

    env = aec_to_parallel(spread().unwrapped) if unwrapped else spread()
    env.reset(seed=0)
    draws = np.random.default_rng(0).integers(5, size=(1000, len(env.agents))).tolist()
    actions = [dict(zip(env.agents, draw, strict=True)) for draw in draws]
    steps, began = 0, time.perf_counter()
    while (spent := time.perf_counter() - began) < SECONDS / 2:
        env.step(actions[steps % len(actions)])
        steps += 1
        if not env.agents:
            env.reset()
    return steps / spent


def training_speed(runner):
    with runner.job.start() as run:
        trainer = run.trainer
        trainer.advance(10**9, 2)
        first, began = trainer.steps, time.perf_counter()
        while (spent := time.perf_counter() - began) < SECONDS:
            trainer.advance(trainer.steps + 2000)
        return (trainer.steps - first) / spent


def speed(folder):
    from covey.core.cores import usable_cores

    cores = usable_cores()
    with multiprocessing.get_context("spawn").Pool(cores) as pool:
        bare, raw = (sum(pool.map(play_bare, [flag] * cores, 1)) for flag in (False, True))
    print(f"bare parallel_env() on {cores} cores: {bare:,.0f} steps/s")
    print(f"the same without the checking wrappers, which Covey drops too: {raw:,.0f} steps/s")
    for label, task in (("by name", SPREAD), ("as a factory", spread)):
        trained = training_speed(covey.get_runner("iac", task, verbose=False, log_dir=folder))
        shares = f"{trained / bare:.0%} of bare, {trained / raw:.0%} of unwrapped"
        print(f"iac with the preset, {label}: {trained:,.0f} steps/s ({shares})", flush=True)


def beside_xuance(python, folder):
    with open(f"{folder}/train.py", "w") as script:
        script.write(IN_XUANCE)
    theirs = {}
    in_process = {"vectorize": "DummyVecMultiAgentEnv"}
    for label, options in (("as shipped", {}), ("with in-process environments", in_process)):
        command = [python, "train.py", json.dumps(options)]
        output = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if output.returncode:
            raise SystemExit(output.stderr)
        theirs[label], config = json.loads(output.stdout.splitlines()[-1])
    runner = covey.get_runner("iac", SPREAD, config_path=config, verbose=False, log_dir=folder)
    ours = training_speed(runner)
    print(f"XuanCe's IAC config in Covey, on {SPREAD}: {ours:,.0f} steps/s")
    for label, figure in theirs.items():
        print(f"  in XuanCe, {label}: {figure:,.0f} steps/s (Covey is {ours / figure:.1f}x)")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", help="By default, all of them.")
    parser.add_argument("--xuance", metavar="PYTHON")
    arguments = parser.parse_args()
    known = [*LESSONS, "speed"]
    if strange := set(arguments.parts) - set(known):
        parser.error(f"unknown part {strange.pop()}; choose from {', '.join(known)}")
    with tempfile.TemporaryDirectory() as folder:
        for part in arguments.parts or ([] if arguments.xuance else known):
            speed(folder) if part == "speed" else learn(part, folder)
        if arguments.xuance:
            beside_xuance(arguments.xuance, folder)


if __name__ == "__main__":
    main()
