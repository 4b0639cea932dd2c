import sys
from pathlib import Path

import pytest

import covey
from covey.config.files import read_yaml
from covey.studies.plan.grid import make_plan
from covey.studies.tuning import plan_searches

SMALL = {"algorithms": ["iac", "iql"], "tasks": ["games/climbing"]}
ROOT = Path(__file__).parents[2]
EXAMPLES = sorted([*ROOT.glob("examples/study_*.yaml"), *ROOT.glob("benchmarks/papers/*.yaml")])
RATE = {"learning_rate": {"low": 1e-4, "high": 1e-2, "log": True}}


def test_later_layers_win_and_exclusions_apply():
    plan = make_plan(
        {
            "settings": {"gamma": 0.1, "parallels": 3, "learning_rate": 0.5, "horizon_size": 5},
            "tasks": {
                "few": {"task": "mpe/simple_spread_v3", "env_args.N": 2, "gamma": 0.2},
                "games/climbing": None,
            },
            "algorithms": ["iac", {"deep": {"algo": "iql", "gamma": 0.3, "parallels": 7}}],
            "variants": {"plain": None, "slow": {"learning_rate": 0.25, "parallels": 9}},
            "overrides": [
                {"where": {"task": "few", "variant": "slow"}, "settings": {"parallels": 11}}
            ],
            "exclude": [{"task": "games/climbing", "algorithm": ["iac"], "variant": "slow"}],
            "seeds": [4, 2],
        }
    )
    settled = {(arm.task, arm.name): arm.settle()[0] for arm in plan.arms}
    assert {key: (s.algo, s.gamma, s.parallels, s.learning_rate) for key, s in settled.items()} == {
        ("few", "iac plain"): ("iac", 0.2, 3, 0.5),
        ("few", "iac slow"): ("iac", 0.2, 11, 0.25),
        ("few", "deep plain"): ("iql", 0.3, 7, 0.5),
        ("few", "deep slow"): ("iql", 0.3, 11, 0.25),
        ("games/climbing", "iac plain"): ("iac", 0.1, 3, 0.5),
        ("games/climbing", "deep plain"): ("iql", 0.3, 7, 0.5),
        ("games/climbing", "deep slow"): ("iql", 0.3, 9, 0.25),
    }
    assert settled["few", "iac slow"].env_args == {"N": 2}
    assert plan.seeds == [4, 2]


def test_every_arm_has_its_own_folder_inside_the_study():
    names = ["a/b", "a_b", "A_B", "../../up", "x" * 300, "x" * 301]
    variants = {name: {"parallels": 2 + n} for n, name in enumerate(names)}
    tasks = {name: {"task": "games/climbing"} for name in ("report", "..")}
    folders = [arm.folder for arm in make_plan(SMALL | {"tasks": tasks, "variants": variants}).arms]
    assert len({str(folder).lower() for folder in folders}) == 24
    assert all(len(f.parts) == 2 and not {"..", "report"} & set(f.parts) for f in folders)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"algoritms": []}, "did you mean 'algorithms'"),
        ({"algorithms": []}, "no algorithms"),
        ({"algorithms": ["iac", "iac"]}, "given twice"),
        ({"algorithms": "iac, iql"}, "unknown algorithm"),
        ({"algorithms": ["iac", "IAC_Q", "qmx"]}, "did you mean 'qmix'"),
        ({"settings": {"ent_coef": 0.1}}, "iql on games/climbing: ent_coef is not a setting"),
        ({"settings": {"seed": 3}}, "under seeds"),
        ({"variants": {"big": {"gamma": 2}}}, "iac big on games/climbing: setting gamma=2"),
        ({"variants": {"big": 3}}, "expected its settings"),
        ({"variants": ["big", "small"]}, "same settings"),
        ({"exclude": [{"algorithm": "iqll"}]}, "did you mean 'iql'"),
        ({"exclude": [{"task": "games/climbing"}]}, "nothing to run"),
        ({"seeds": 0}, "from 1 to"),
        ({"seeds": 10**30}, "from 1 to"),
        ({"seeds": 15_000}, "30,000 runs"),
        ({"seeds": [1, 1]}, "seed 1 is given twice"),
        ({"seeds": True}, "must be a count"),
        ({"tune": {"trials": 10**9, "ranges": RATE}}, "the most is 20,000"),
        ({"tune": {"trials": 2, "ranges": RATE}, "seeds": [2**31]}, "kept for tuning"),
        ({"tune": {"trials": 2, "ranges": {"gamma": {"low": 0.5, "high": 2}}}}, "gamma=2"),
        ({"tune": {"trials": 2, "ranges": {"gamma": {"low": 1, "high": 0}}}}, "low < high"),
        ({"tune": {"trials": 2, "ranges": {"ent_coef": [0, 1]}}}, "iql on .* would go untuned"),
        ({"tune": {"trials": 2, "ranges": RATE | {"clip_range": [1]}}}, "clip_range has a range"),
        ({"tune": {"trials": 2, "ranges": {"env_args.N": [2]}}}, "changes the task"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(tmp_path, change, message):
    with pytest.raises(covey.SettingsError, match=message):
        covey.study(SMALL | change, out=tmp_path / "study")
    assert not list(tmp_path.iterdir())


def test_an_arm_is_tuned_on_the_ranges_that_it_uses_and_does_not_fix(tmp_path):
    ranges = RATE | {"ent_coef": [0, 1], "gamma": [0.5, 0.9]}
    variants = {"free": None, "fixed": {"gamma": 0.7}}
    plan = make_plan(SMALL | {"variants": variants, "tune": {"trials": 3, "ranges": ranges}})
    assert {search.arm.name: list(search.space) for search in plan_searches(plan, tmp_path)} == {
        "iac free": ["learning_rate", "ent_coef", "gamma"],
        "iac fixed": ["learning_rate", "ent_coef"],
        "iql free": ["learning_rate", "gamma"],
        "iql fixed": ["learning_rate"],
    }


def test_a_folder_that_is_not_a_study_is_left_alone(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(covey.RunError, match="already in use"):
        covey.study(SMALL, out=tmp_path)


@pytest.mark.parametrize(("module", "keys"), [("optuna", {"tune"}), ("ray", {"ray"})])
def test_a_missing_extra_is_named(tmp_path, monkeypatch, module, keys):
    monkeypatch.setitem(sys.modules, module, None)
    options = {"tune": {"trials": 2, "ranges": RATE}, "ray": "local"}
    with pytest.raises(covey.SettingsError, match=f"the {min(keys)} extra"):
        covey.study(SMALL, out=tmp_path, **{key: options[key] for key in keys})


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_the_examples_are_valid(path, tmp_path):
    plan = make_plan(read_yaml(path))
    assert len(plan.arms) > 1
    assert not plan.notices
    assert len(plan_searches(plan, tmp_path)) == (len(plan.arms) if plan.tune else 0)
