"""What a deployed agent, checkpoints and a long run cost.

    python benchmarks/deployment.py [act] [checkpoints] [memory]

act          one agent's `act`, exported and through `load_policy` (targets: 100 and 300 us)
checkpoints  their share of a replay run's time, at the default interval (target: under 3%)
memory       the resident memory over a replay run ten times the usual length (target: flat)
"""

import argparse
import runpy
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import psutil

import covey

TASK = "mpe/simple_spread_v3"
EXAMPLE = Path(__file__).parents[1] / "examples" / "deploy_onnx.py"


def act(scratch, _):
    onnx_agent = runpy.run_path(str(EXAMPLE))["OnnxAgent"]
    observation = covey.parallel_env(TASK).reset(seed=0)[0]["agent_0"]
    brief = {"running_steps": 1000, "test_episode": 1, "verbose": False}
    for label, use_rnn in (("feed-forward", False), ("recurrent", True)):
        result = covey.get_runner("iac", TASK, out=scratch / label, use_rnn=use_rnn, **brief).run()
        folder = covey.export(result.run_dir, scratch / label / "exported")
        agents = {
            "exported": onnx_agent(folder, "agent_0"),
            "load_policy": covey.load_policy(result.run_dir).agent("agent_0"),
        }
        for way, agent in agents.items():
            agent.reset(0)
            times = timeit.repeat(lambda a=agent: a.act(observation), number=1, repeat=5000)
            median, slow = 1e6 * np.percentile(times[100:], [50, 99])
            print(f"act, {label}, {way}: median {median:.0f} us, 99th percentile {slow:.0f} us")


def checkpoints(scratch, _):
    """Long enough for one periodic checkpoint. The last one, at the run's end, counts too."""
    lengths = {"running_steps": 2 * 10**9, "log_interval": 10**4, "eval_interval": 2 * 10**9}
    runner = covey.get_runner("qmix", TASK, out=scratch, verbose=False, **lengths)
    saves, stop_after = [], 1.05 * runner.settings.checkpoint_seconds
    runner.callbacks = (lambda now: now.metrics["seconds"] > stop_after and now.stop(),)
    with runner.job.start() as run:
        save, began = run.save, time.perf_counter()
        run.save = lambda: saves.append(timeit.timeit(save, number=1))
        run.train(runner.settings.running_steps)
        seconds, size = time.perf_counter() - began, run.folder.checkpoints()[0].stat().st_size
    print(
        f"checkpoints: {len(saves)} of {size / 1e6:.0f} MB took {sum(saves):.2f} s of "
        f"{seconds:.0f} s, or {sum(saves) / seconds:.2%}"
    )


def memory(scratch, asked):
    usual = covey.get_runner(asked.algo, asked.task).settings
    intervals = {"log_interval": usual.log_interval, "eval_interval": usual.eval_interval}
    sizes = []
    result = covey.get_runner(
        asked.algo,
        asked.task,
        out=scratch,
        running_steps=10 * usual.running_steps,
        callbacks=lambda _: sizes.append(psutil.Process().memory_info().rss / 1e6),
        checkpoint_seconds=5,
        verbose=False,
        **intervals,
    ).run()
    tenths = " ".join(f"{part.max():.0f}" for part in np.array_split(sizes, 10))
    print(f"memory, {asked.algo} on {asked.task}, {result.steps:,} steps in {result.seconds:.0f} s")
    print(f"  the most in each tenth of the run, in MB: {tenths}")


def main():
    parts = {part.__name__: part for part in (act, checkpoints, memory)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--algo", default="iql", help="for the memory run")
    parser.add_argument("--task", default=TASK, help="for the memory run")
    asked = parser.parse_args()
    for name in set(asked.parts) - set(parts):
        parser.error(f"there is no part named {name}")
    for name in asked.parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch), asked)


if __name__ == "__main__":
    main()
