"""A study goes on from what is stored, unless what it was made from has changed."""

import csv
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from tiny_studies import STUDY, TASK, TINY, metrics

import covey
from covey.algorithms.resolve import resolve
from covey.studies.execute import dispatch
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
def _in_this_process(monkeypatch):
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
    result, folders = trained(covey.load_yaml("studies/study.yaml"))
    assert result.folder == stored
    assert folders == {stored / "games_climbing" / "iac" / "seed1"}
    assert (result.report.arms, len(result.report.runs)) == (["iac"], 2)


def test_a_study_stored_in_format_1_keeps_its_defaults_for_outside_tasks(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).with_name("stored_study"), tmp_path / "studies")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(dispatch, "InProcess", None)  # nothing is left to train
    for _ in range(2):  # the first rewrites its manifest in the present format
        assert covey.study(covey.load_yaml("studies/outside.yaml")).report.arms == ["iac", "iql"]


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
