import csv
import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
from tiny_studies import STUDY, TASK, TINY, metrics

import covey
from covey.cli.main import main
from covey.config.files import dump_yaml, read_yaml
from covey.storage.metrics import read_metrics
from covey.studies.execute import dispatch, workers

pytestmark = pytest.mark.slow

QUIET = {"workers": 1, "verbose": False}


@pytest.fixture
def no_workers(monkeypatch, no_page):
    return lambda: monkeypatch.setattr(dispatch, "local_pool", None)


@pytest.fixture(scope="module")
def seeds(tmp_path_factory):
    out = tmp_path_factory.mktemp("seeds")
    return covey.get_runner("iac", TASK, seeds=3, seed=1, out=out, **TINY).run()


def test_each_seed_is_an_ordinary_run(seeds, tmp_path, no_workers):
    assert sorted(path.name for path in seeds.folder.iterdir()) == ["seed1", "seed2", "seed3"]
    assert len({metrics(run) for run in seeds.run_dirs}) == 3
    alone = covey.get_runner("iac", TASK, seed=2, out=tmp_path, **TINY).run()
    assert metrics(alone.run_dir) == metrics(seeds.run_dirs[1])
    assert seeds.returns[1] == pytest.approx(alone.mean_return)
    files = {path.name for path in seeds.run_dirs[1].iterdir()}
    assert files == {path.name for path in tmp_path.iterdir()} | {"given.json"}

    no_workers()
    again = covey.get_runner("iac", TASK, seeds=[3, 1], out=seeds.folder, **TINY).run()
    assert again.returns.tolist() == seeds.returns[[2, 0]].tolist()
    with pytest.raises(covey.RunError, match="other settings"):
        covey.get_runner("iac", TASK, seeds=2, out=seeds.folder, gamma=0.5, **TINY).run()


def test_on_a_gpu_seeds_are_vectorised_into_one_program(seeds, tmp_path, monkeypatch):
    def witness(progress):
        from covey.training.lockstep import _vectorised

        facts = [os.getpid(), _vectorised.cache_info().misses]
        (progress.run_dir / "witness").write_text(json.dumps(facts))
        if progress.run_dir.name == "seed2" and progress.step >= 1000:
            progress.stop()  # the others must go on without it

    monkeypatch.setattr(workers, "_accelerators", lambda _: ("gpu", 1))
    result = covey.study(STUDY, seeds=[1, 2, 3], out=tmp_path, callbacks=witness, verbose=False)
    together = list(map(read_metrics, result.run_dirs))
    assert [len(run["step"]) for run in together] == [11, 6, 11]
    for ours, alone in zip(together, map(read_metrics, seeds.run_dirs), strict=True):
        rows = len(ours["step"])
        for name in ("step", "return", "critic_loss", "entropy"):  # sums round in another order
            np.testing.assert_allclose(ours[name], alone[name][:rows], rtol=1e-4)
    pids, compiled = zip(
        *(json.loads((run / "witness").read_text()) for run in result.run_dirs), strict=True
    )
    assert (len(set(pids)), set(compiled)) == (1, {1})


def test_a_changed_cell_is_trained_again_and_its_old_run_is_kept(tmp_path, no_workers):
    def run(rate):
        variants = {"same": None, "edited": {"learning_rate": rate}}
        return covey.study(STUDY, variants=variants, out=tmp_path, **QUIET)

    first = run(0.01)
    before = list(map(metrics, first.run_dirs))
    untouched = (first.run_dirs[0] / "run.json").stat().st_mtime_ns
    second = run(0.1)
    after = list(map(metrics, second.run_dirs))
    assert [old == new for old, new in zip(before, after, strict=True)] == [1, 1, 0, 0]
    assert (first.run_dirs[0] / "run.json").stat().st_mtime_ns == untouched
    assert [run.settings["learning_rate"] for run in second.report.runs] == [0.003] * 2 + [0.1] * 2
    shelved = covey.report(tmp_path / "superseded", out=False, verbose=False)
    assert [metrics(run.path) for run in shelved.runs] == before[2:]
    no_workers()
    assert list(map(metrics, run(0.01).run_dirs)) == before


def test_actions_that_do_not_fit_are_refused_before_any_run(tmp_path):
    tasks = {TASK: None, "mpe/simple_spread_v3": {"env_args.continuous_actions": True}}
    with pytest.raises(covey.SettingsError, match=r"coma on mpe/simple_spread_v3: .*Discrete"):
        covey.study(STUDY, algorithms=["iac", "coma"], tasks=tasks, out=tmp_path, **QUIET)
    assert not list(tmp_path.rglob("config.yaml"))


SCRIPT = """
import os, pathlib, sys
import covey
from covey.storage.metrics import read_metrics
from covey.envs.registry import make_task
from covey.algorithms.value.mixers import SumMixer
from tiny_studies import STUDY, TASK

class Mine(SumMixer):
    pass

class Timid(covey.Loss):
    class Settings(covey.SettingGroup):
        timidity: float = covey.setting(0.1, "How much.", traced=True)

    def __call__(self, choices, steps, settings):
        return settings.timidity * choices.entropy()

def sabotage(progress):
    if progress.step >= 1000 and progress.run_dir.name == "seed0":
        os._exit(9)
    if progress.step >= 1000 and progress.run_dir.name == "seed1":
        raise ValueError("<b>burnt</b>")

print("the script runs")
covey.REGISTRY_ENV["kitchen"] = lambda: make_task(TASK)
covey.register_algorithm("mine", like="vdn", mixer=Mine)
result = covey.study(
    STUDY, algorithms={"mine": {"extra_loss": Timid, "timidity": 0.2}}, tasks="kitchen/one",
    seeds=3, out="out", workers=1, callbacks=sabotage
)
from covey.studies.study import require_success
require_success(result.failures)
"""


def test_a_scripts_own_code_reaches_workers_and_failures_stop_nothing(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run(
        [sys.executable, "script.py"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert done.stdout.count("the script runs") == 1
    report = covey.report(tmp_path / "out", out=False, verbose=False)
    assert report.failures == [
        "mine on kitchen/one, seed0: its process died (exit code 9)",
        "mine on kitchen/one, seed1: ValueError: <b>burnt</b>",
    ], done.stderr
    assert [(run.seed, run.settings["timidity"]) for run in report.runs] == [(2, 0.2)]
    assert "&lt;b&gt;burnt" in (tmp_path / "out" / "report" / "report.html").read_text("utf-8")


def test_the_command_fails_when_a_cell_does(tmp_path):
    tasks = {"python/toy_envs:Walk": {"env_args.fault": "raise", "env_args.fault_step": 1}}
    file = tmp_path / "study.yaml"
    file.write_text(dump_yaml(STUDY | {"tasks": tasks}))
    with pytest.raises(SystemExit, match=r"^1$"):
        main(["study", str(file), "--out", str(tmp_path / "out"), "--workers", "1"])
    assert "the belt snapped" in next(tmp_path.rglob("seed1/error.txt")).read_text()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_leaves_no_worker_and_the_study_goes_on(number, tmp_path, no_page):
    long = {"running_steps": 10**8, "eval_interval": 10**8, "log_interval": 2000}
    file, out = tmp_path / "study.yaml", tmp_path / "out"
    file.write_text(dump_yaml(STUDY | {"settings": TINY | long}))
    # A test runner in the background hands down an ignored SIGINT.
    program = "import signal as s; s.signal(2, s.default_int_handler); import covey.__main__"
    command = [sys.executable, "-c", program, "study", file, "--out", out, "--workers", "1"]
    run = out / "games_climbing" / "iac" / "seed0"
    with subprocess.Popen(command) as driver:
        try:
            while not ((run / "metrics.csv").exists() and metrics(run).count("\n") > 3):
                assert driver.poll() is None
                time.sleep(0.05)
            children = psutil.Process(driver.pid).children(recursive=True)
            driver.send_signal(number)
            assert driver.wait(60) == 128 + number
        finally:
            driver.kill()
    assert children
    assert not any(worker.is_running() for worker in children)
    record, before = json.loads((run / "run.json").read_text()), metrics(run)
    assert record["status"] == "interrupted"
    assert not list(out.rglob("error.txt"))

    def stop(progress):
        (progress.run_dir / "first_step").write_text(str(progress.step))
        progress.stop()

    assert not covey.study(file, out=out, callbacks=stop, **QUIET).failures
    assert 0 <= int((run / "first_step").read_text()) - record["steps"] < 2100
    assert metrics(run).count("\n") == before.count("\n") + 1


def test_tuning_tries_again_after_failing_and_scores_runs_that_a_callback_stops(
    tmp_path, monkeypatch, no_page
):
    def fail(progress):
        raise OSError("not installed")

    monkeypatch.setattr(dispatch, "can_start_workers", lambda: False)
    study = STUDY | {"seeds": 1, "tune": {"trials": 2, "ranges": {"ent_coef": [0, 0.01]}}}
    assert covey.study(study, out=tmp_path, callbacks=fail, **QUIET).failures
    mended = covey.study(study, out=tmp_path, callbacks=lambda now: now.stop(), **QUIET)
    assert (mended.failures, len(mended.best)) == ([], 1)


def test_tuning_prunes_and_reports_its_best_on_other_seeds(tmp_path, no_workers):
    ranges = {"learning_rate": {"low": 1e-5, "high": 0.1, "log": True}, "ent_coef": [0, 0.01]}
    task = {"mpe/simple_spread_v3": {"env_args.N": 1}}  # on which no two trials tie
    study = STUDY | {"tasks": task, "tune": {"trials": 10, "ranges": ranges}}
    result = covey.study(study, out=tmp_path, **QUIET)
    (table,) = tmp_path.glob("tuning/*/iac/*/trials.csv")
    trials = list(csv.DictReader(table.read_text().splitlines()))
    assert len(trials) == 10
    assert float(trials[0]["learning_rate"]) == TINY["learning_rate"]
    pruned = next(trial["trial"] for trial in trials if trial["state"] == "pruned")
    (record,) = table.parent.glob(f"trial{pruned}/*/run.json")
    assert json.loads(record.read_text())["steps"] < TINY["running_steps"]
    complete = [trial for trial in trials if trial["state"] == "complete"]
    rate = float(max(complete, key=lambda trial: float(trial["score"]))["learning_rate"])
    best = tmp_path / "best" / "mpe_simple_spread_v3" / "iac.yaml"
    assert covey.get_runner(config_path=best).settings.learning_rate == rate
    reported = [(run.seed, run.settings["learning_rate"]) for run in result.report.runs]
    assert reported == [(0, rate), (1, rate)]
    tuned_on = {read_yaml(path)["seed"] for path in (tmp_path / "tuning").rglob("config.yaml")}
    assert tuned_on.isdisjoint({0, 1})
    no_workers()
    assert covey.study(study, out=tmp_path, **QUIET).best == result.best


WITHOUT_WORKERS = """
import os, signal, sys
sys.modules["fcntl"] = None
import covey
from tiny_studies import STUDY

def interrupt(progress):
    assert progress.run_dir.name != "seed1", "burnt"
    if progress.run_dir.name == "seed2" and progress.step >= 1000:
        signal.raise_signal(signal.SIGTERM)

covey.study(STUDY, seeds=[1, 2], out=sys.argv[1], callbacks=interrupt)
"""


def test_with_no_workers_a_study_runs_fails_and_saves_in_its_own_process(
    seeds, tmp_path, monkeypatch
):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", WITHOUT_WORKERS, tmp_path], env=environment)
    assert done.returncode == 128 + signal.SIGTERM
    assert "burnt" in next(tmp_path.rglob("seed1/error.txt")).read_text()
    assert json.loads(next(tmp_path.rglob("seed2/run.json")).read_text())["status"] == "interrupted"
    monkeypatch.setattr(dispatch, "can_start_workers", lambda: False)
    result = covey.study(STUDY, seeds=[2], out=tmp_path)
    assert metrics(result.run_dirs[0]) == metrics(seeds.run_dirs[1])
