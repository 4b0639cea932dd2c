"""A study goes on from what is stored, unless what it was made from has changed."""

import csv
import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from tiny_studies import STUDY, TASK, TINY, metrics

import covey
from covey.algorithms import resolve as resolving
from covey.algorithms.resolve import resolve
from covey.studies.execute import dispatch, server
from covey.studies.plan.ingredients import ingredients

pytestmark = pytest.mark.slow

KITCHEN = {
    "kitchen.py": "from pantry import stock\n\ndef make():\n    return stock.build()\n",
    "pantry/__init__.py": "",
    "pantry/stock.py": (
        "from covey.envs.registry import make_task\nfrom .menu import DISH\n\n"
        "def build():\n    return make_task(DISH)\n"
    ),
    "pantry/menu.py": "DISH = 'games/climbing'\n",
    "pantry/notes.py": "UNUSED = 1\n",
}
TUNE = {"trials": 2, "ranges": {"learning_rate": {"low": 1e-4, "high": 0.1}, "ent_coef": [0, 0.01]}}


@pytest.fixture(autouse=True)
def _in_this_process(monkeypatch, no_page):
    monkeypatch.setattr(dispatch, "can_start_workers", lambda: False)


@pytest.fixture
def kitchen(tmp_path, monkeypatch):
    """Returns a function that edits one of the user's files."""

    def forget():
        for name in [name for name in sys.modules if name.startswith(("kitchen", "pantry"))]:
            del sys.modules[name]

    def write(name, text):
        (tmp_path / name).write_text(text)
        forget()

    (tmp_path / "pantry").mkdir()
    for name, text in KITCHEN.items():
        write(name, text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield write
    forget()


def trained(description, **keys):
    """The study's result, and the folders in which it trained."""
    folders = set()
    result = covey.study(description, callbacks=lambda now: folders.add(now.run_dir), **keys)
    assert not result.failures
    return result, folders


def test_a_changed_module_is_trained_again_and_its_old_run_is_kept(kitchen, tmp_path, capsys):
    def run():
        return trained(STUDY, tasks="python/kitchen:make", seeds=1, out=tmp_path / "out")

    (folder,) = run()[1]
    before = metrics(folder)
    kitchen("pantry/notes.py", "UNUSED = 2\n")
    kitchen("pantry/menu.py", '# Today:\nDISH = "games/climbing"\n')
    assert not run()[1]
    kitchen("pantry/menu.py", "DISH = 'games/penalty'\n")
    assert run()[1] == {folder}
    assert metrics(folder) != before
    assert "1 run with another version of the module pantry.menu" in capsys.readouterr().err
    kitchen("pantry/menu.py", KITCHEN["pantry/menu.py"])
    assert not run()[1]
    assert metrics(folder) == before
    both = covey.report(folder, tmp_path / "out" / "superseded", out=False, verbose=False)
    assert [arm[:12] for arm in both.arms] == ["iac version="] * 2
    assert len(covey.evaluate(folder, episodes=2).returns) == 2


def test_a_changed_init_from_is_searched_and_trained_again(tmp_path):
    def run():
        settings = TINY | {"init_from": str(start)}
        return trained(STUDY, settings=settings, seeds=1, tune=TUNE, out=tmp_path / "out")[1]

    def seeds():
        covey.get_runner("iac", TASK, seeds=1, init_from=start, out=tmp_path / "own", **TINY).run()

    start = tmp_path / "start.safetensors"
    first, second = trained(STUDY, out=tmp_path / "starts")[0].run_dirs
    shutil.copy(first / "policy.safetensors", start)
    assert len(run()) == 3
    seeds()
    start.unlink()
    assert not run()
    shutil.copy(second / "policy.safetensors", start)
    assert len(run()) == 3
    with pytest.raises(covey.RunError, match="another version of init_from"):
        seeds()


def test_runs_with_no_record_of_their_code_are_kept_and_watched_from_then_on(kitchen, tmp_path):
    def run():
        return trained(STUDY, tasks="python/kitchen:make", seeds=1, out=tmp_path / "out")[1]

    (folder,) = run()
    (folder / "ingredients.json").unlink()
    assert not run()
    kitchen("kitchen.py", KITCHEN["kitchen.py"] + "SALT = 1\n")
    assert run() == {folder}


def test_an_arm_keeps_its_first_defaults_and_a_task_its_first_step_cost(tmp_path, monkeypatch):
    def run(seeds, **variants):
        result, folders = trained(STUDY, seeds=seeds, variants=variants, out=tmp_path)
        chosen = [covey.load_yaml(path / "config.yaml") for path in result.run_dirs]
        assert {config["step_cost"] for config in chosen} == {0.5}
        assert len(result.report.arms) == len(variants)
        return [config["ent_coef"] for config in chosen], len(folders)

    costs, facts, preset = itertools.count(0.5), server.task_facts, resolving.preset
    monkeypatch.setattr(
        server, "task_facts", lambda *given: facts(*given) | {"step_cost": next(costs)}
    )
    monkeypatch.setattr(resolving, "preset", lambda *given: preset(*given) | {"ent_coef": default})
    default = 0.1
    assert run(1, old=None) == ([0.1], 1)
    default = 0.2
    assert run(2, old=None, new={"gamma": 0.5}) == ([0.1, 0.1, 0.2, 0.2], 3)
    assert run(1, old={"ent_coef": 0.1}) == ([0.1], 0)  # which it already has
    assert run(1, new=None) == ([0.2], 1)  # a setting that is taken away is a change


def test_a_run_is_known_by_the_algorithm_that_was_asked_for(tmp_path, monkeypatch):
    def as_iac(settings, **facts):
        return resolving.fit_to_task(resolve(settings.given() | {"algo": "iac"}).settings, **facts)

    monkeypatch.setattr(dispatch, "fit_to_task", as_iac)
    (first,) = trained(STUDY, algorithms="central_v", seeds=1, out=tmp_path)[1]
    (second,) = trained(STUDY, algorithms="central_v", seeds=2, out=tmp_path)[1]
    assert [covey.load_yaml(run / "config.yaml")["algo"] for run in (first, second)] == ["iac"] * 2


def test_a_stored_config_cannot_bring_code_into_a_study(tmp_path):
    (folder,) = trained(STUDY, seeds=1, out=tmp_path)[1]
    config = folder / "config.yaml"
    config.write_text(config.read_text().replace("extra_loss: null", "extra_loss: absent:Loss"))
    assert trained(STUDY, seeds=1, out=tmp_path)[1] == {folder}
    assert covey.load_yaml(config)["extra_loss"] is None


def test_the_module_of_an_own_part_counts(kitchen):
    loss = "import covey\nfrom pantry import notes\nclass Own(covey.Loss): ...\n"
    kitchen("kitchen.py", loss)
    settings = resolve({"algo": "iac", "task": TASK, "extra_loss": "kitchen:Own"}).settings
    before = ingredients(settings)
    kitchen("pantry/notes.py", "UNUSED = 2\n")
    assert [name for name, now in ingredients(settings).items() if now != before[name]] == [
        "the module pantry.notes"
    ]


def test_a_module_named_only_in_an_entry_point_counts(kitchen):
    kitchen("kitchen.py", "import gymnasium\ngymnasium.register('Cook-v0', 'pantry.notes:Cook')\n")
    found = ingredients(resolve({"algo": "iac", "task": "gymnasium/kitchen:Cook-v0"}).settings)
    assert set(found) == {f"the module {name}" for name in ("kitchen", "pantry", "pantry.notes")}
    assert "kitchen" not in sys.modules


SCRIPT = """
import functools, logging
import numpy as np
PRIZE, GRID, NAMES, log = 1, np.zeros(2000), {"a", "b", "c"}, logging.getLogger("mine")
SEEDS = 5

@functools.cache
def reward(scale=2):
    log.info("paid")
    return PRIZE * scale + GRID.sum() + len(NAMES)

def make():
    class Inner(Base):
        def step(self):
            return reward() + 3
    return Inner()

class Base:
    limit = 4
    @property
    def agents(self):
        return 6
"""


@pytest.mark.parametrize(
    ("old", "new", "matters"),
    [
        ("SEEDS = 5", "SEEDS = 9\n\n# More seeds.\n", False),
        ("= 1,", "= 7,", True),
        ("SEEDS = 5", "GRID[1000] = 1", True),
        ("scale=2", "scale=7", True),
        ("+ 3", "- 3", True),
        ("limit = 4", "limit = 7", True),
        ("return 6", "return 7", True),
    ],
)
def test_of_a_script_only_what_the_task_uses_counts(old, new, matters):
    def digests(text):
        exec(text, names := {"__name__": "__main__"})
        settings = resolve({"algo": "iac", "task": "python/__main__:make"}).settings
        return ingredients(settings, names["make"])

    assert (digests(SCRIPT) != digests(SCRIPT.replace(old, new))) == matters


def test_a_script_has_the_same_digest_in_every_process():
    show = """
import covey
from covey.algorithms.value.mixers import SumMixer
from covey.studies.plan.ingredients import ingredients
class Mine(SumMixer):
    def __call__(self, *values):
        return make()
covey.register_algorithm("mine", like="vdn", mixer=Mine)
print(ingredients(covey.get_runner("mine", "games/climbing").settings))
"""

    def printed(seed, script):
        environment = os.environ | {"PYTHONHASHSEED": seed}
        return subprocess.check_output([sys.executable, "-c", script + show], env=environment)

    assert printed("1", SCRIPT) == printed("2", SCRIPT) != printed("1", SCRIPT.replace("6", "7"))


def test_a_study_stored_in_format_1_goes_on(tmp_path, monkeypatch):
    """Its tuning and first seed are finished, and its folder's name follows from its settings."""
    shutil.copytree(Path(__file__).with_name("stored_study"), tmp_path / "studies")
    monkeypatch.chdir(tmp_path)
    (stored,) = (path.parent for path in tmp_path.glob("studies/*/tuning"))
    monkeypatch.setattr(resolving, "preset", lambda *_: {"use_rewnorm": True})
    result, folders = trained(covey.load_yaml("studies/study.yaml"))
    assert result.folder == stored
    assert folders == {stored / "games_climbing" / "iac" / "seed1"}
    assert (result.report.arms, len(result.report.runs)) == (["iac"], 2)
    assert trained(covey.load_yaml("studies/study.yaml"))[1] == set()


def test_a_study_stored_in_format_1_keeps_its_defaults_for_outside_tasks(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).with_name("stored_study"), tmp_path / "studies")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(dispatch, "InProcess", None)  # nothing is left to train
    for _ in range(2):  # the first rewrites its manifest in the present format
        assert covey.study(covey.load_yaml("studies/outside.yaml")).report.arms == ["iac", "iql"]
    shutil.copytree("studies/study-5ec845dfec", "studies/study-alike")
    with pytest.raises(covey.SettingsError, match=r"5ec845dfec or .*alike; name its folder"):
        covey.study(covey.load_yaml("studies/outside.yaml"))


@pytest.mark.parametrize("lost", ["20 bytes", "a parameter", "everything"])
def test_tuning_goes_on_after_a_kill_that_tore_its_journal_and_left_a_lock(lost, tmp_path):
    study = STUDY | {"seeds": 1, "tune": TUNE}
    trained(study, out=tmp_path)
    (journal,) = tmp_path.rglob("journal.log")
    content = journal.read_bytes()
    ends = {"20 bytes": -20, "a parameter": content.rindex(b'"param_name"'), "everything": 5}
    journal.write_bytes(content[: ends[lost]])
    (lock := journal.with_name("journal.log.lock")).symlink_to(journal)
    for _ in range(2):  # the second reads what the first appended
        trained(study, tune=TUNE | {"trials": 3}, out=tmp_path)
    assert lock.is_symlink()  # Optuna would have waited for half a minute, and then broken it
    trials = list(csv.DictReader(journal.with_name("trials.csv").read_text().splitlines()))
    assert [trial["state"] for trial in trials] == ["complete"] * 3
    for trial in trials:
        (config,) = journal.parent.glob(f"trial{trial['trial']}/*/config.yaml")
        for name in TUNE["ranges"]:
            assert covey.load_yaml(config)[name] == float(trial[name])


def test_the_tuners_own_error_ends_a_study_in_this_process(tmp_path):
    with pytest.raises(covey.SettingsError, match="cannot be won"):
        covey.study(STUDY, tune=TUNE | {"metric": "win_rate"}, out=tmp_path)
