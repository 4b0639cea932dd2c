import base64
import csv
import json
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from fake_runs import fake_run
from markdown_it import MarkdownIt

import covey
from covey.studies.plan.runs import PlannedRun, write_manifest

CLIMBING, SPREAD = "games/climbing", "mpe/simple_spread_v3"


def read(*folders, **options):
    return covey.report(*folders, out=False, verbose=False, **options)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for task, scale in ((CLIMBING, 1), (SPREAD, 10)):
        for algo, level in (("iac", 1), ("coma", 6)):
            for seed in range(5):
                curve = [0, scale, scale * (level + seed)]
                fake_run(folder / f"{scale}{algo}{seed}", curve, seed, algo, task, pace=1 + seed)
    return folder


def test_a_score_is_the_final_one_and_not_the_curves_last_point(tmp_path):
    report = read(fake_run(tmp_path, [0, 5], final=27_100))
    assert report.scores(CLIMBING, "iac").tolist() == [27_100]
    assert report.scaled(CLIMBING, "iac").tolist() == [1]
    assert " 27,100 " in str(report)
    assert read(tmp_path, metric="eval_return").scores(CLIMBING, "iac").tolist() == [5]


def test_scores_curves_and_statistics_by_hand(runs):
    report = read(runs)
    assert report.scores(SPREAD, "iac").tolist() == [10, 20, 30, 40, 50]
    half = 2.7764 * np.sqrt(2.5 / 5)
    assert report.mean(CLIMBING, "coma") == pytest.approx((8, 8 - half, 8 + half), abs=1e-3)
    assert report.iqm["iac"].value == pytest.approx(0.3)  # both tasks scale to 0.1 ... 0.5
    assert report.comparisons == [
        ("all shared tasks", "coma", "iac", pytest.approx((1, 1, 1)), "coma is higher")
    ]
    steps, values = report.curves(CLIMBING, "iac")
    assert steps.tolist() == [100, 200, 300]
    assert values[3].tolist() == [0, 1, 4]
    assert not report.notes
    frame = report.frame()
    assert frame.groupby(["task", "arm"]).score.mean()[SPREAD, "coma"] == 80
    assert len(report.frame("curves")) == 60


def test_curves_against_time_cover_only_what_every_seed_reached(tmp_path):
    fake_run(tmp_path / "a", [0, 10, 20, 30], 0, pace=1)
    fake_run(tmp_path / "b", [0, 10, 20, 30], 1, pace=2)
    seconds, values = read(tmp_path).curves(CLIMBING, "iac", "seconds")
    assert seconds[[0, -1]].tolist() == [2, 4]
    np.testing.assert_allclose(values, [10 * (seconds - 1), 5 * (seconds - 2)])


def test_runs_that_differ_are_never_pooled(tmp_path):
    changes = [
        {},
        {"verbose": False, "devices": 1},
        {"learning_rate": 0.5},
        {"env_args": {"N": 6}},
        {"team_reward": "sum"},
    ]
    for seed, change in enumerate(changes):
        fake_run(tmp_path / str(seed), [seed], seed, task=SPREAD, **change)
    shutil.copytree(tmp_path / "0", tmp_path / "copy")
    report = read(tmp_path, tmp_path / "1")
    groups = [[r.seed for r in runs] for arms in report.groups.values() for runs in arms.values()]
    assert sorted(groups) == [[0, 1], [2], [3], [4]]
    assert "iac learning_rate=0.5" in report.arms
    assert any("env_args.N=6" in task for task in report.tasks)
    assert "Runs left out because they repeat a seed: 1." in report.notes


def test_it_says_when_it_cannot_tell(tmp_path):
    for seed in range(5):
        fake_run(tmp_path / f"a{seed}", [seed], seed, "iac")
        fake_run(tmp_path / f"b{seed}", [seed + 0.5], seed, "coma")
    for seed in range(3):
        fake_run(tmp_path / f"c{seed}", [100 + seed], seed, "iql")
    report = read(tmp_path)
    assert report.compare("iql", "iac").verdict == "too few seeds to tell"
    assert report.compare("coma", "iac").verdict.startswith("cannot tell")
    assert "too few seeds" in str(report)


def test_a_damaged_run_is_named_and_the_rest_are_reported(tmp_path):
    for seed in range(2):
        fake_run(tmp_path / str(seed), [seed], seed)
    (tmp_path / "1" / "metrics.csv").write_text("step,format_version\nx,1\n")
    report = read(tmp_path)
    assert len(report.runs) == 1
    assert "metrics.csv" in report.failures[0]
    with pytest.raises(covey.SettingsError, match="unknown metric"):
        read(tmp_path, metric="retrun")
    with pytest.raises(covey.RunError, match="no runs"):
        read(tmp_path / "0" / "tensorboard")


@pytest.mark.slow
def test_the_command_writes_marl_evals_layout_and_imports_no_jax(runs, tmp_path):
    program = "import sys, covey.cli.main as m; m.main(); assert 'jax' not in sys.modules"
    command = [sys.executable, "-c", program, "report", runs, "--out", tmp_path]
    assert "coma is higher" in subprocess.check_output(command, text=True)
    data = json.loads((tmp_path / "marl_eval.json").read_text())
    assert list(data["mpe"]["simple_spread_v3"]["iac"]) == [f"run_{n}" for n in range(1, 6)]
    assert list(data["games"]["climbing"]["coma"]["run_2"].items()) == [
        ("step_1", {"step_count": 100, "return": [0]}),
        ("step_2", {"step_count": 200, "return": [1]}),
        ("step_3", {"step_count": 300, "return": [7]}),
        ("absolute_metrics", {"return": [6, 8]}),
    ]
    assert len(list((tmp_path / "figures").iterdir())) == 3 * (4 + 2 * 3)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.sources, self.texts = set(), [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


@pytest.mark.slow
def test_names_stay_text(tmp_path):
    task = '"><script>x</script>'
    arms = ["=1+1", r"$\bad{$ [/bold] :cat:", "_協調\x1b[2J"]
    cells = [
        PlannedRun(task, arm, fake_run(tmp_path / str(n), [-n]), None) for n, arm in enumerate(arms)
    ]
    write_manifest(tmp_path, cells)
    report = covey.report(tmp_path, verbose=False)
    shown = [*arms[:2], r"_協調\x1b[2J"]
    assert all(name in str(report) for name in (task, *shown))
    page = Page((tmp_path / "report" / "report.html").read_text("utf-8"))
    assert "script" not in page.tags
    assert {task, *shown} <= set(page.texts)
    assert len(page.sources) == 7
    for source in page.sources:
        picture = base64.b64decode(source.removeprefix("data:image/svg+xml;base64,"))
        text = " ".join(" ".join(ElementTree.fromstring(picture).itertext()).split())
        assert all(name in text for name in shown)
    markdown = (tmp_path / "report" / "tables" / "scores.md").read_text("utf-8")
    table = Page(MarkdownIt("commonmark").enable("table").render(markdown))
    assert table.tags == {"table", "thead", "tbody", "tr", "th", "td"}
    assert {task, *shown} <= set(table.texts)
    latex = (tmp_path / "report" / "tables" / "scores.tex").read_text("utf-8")
    assert r"\$\textbackslash{}bad\{\$ {[}/bold] :cat: & \_協調" in latex
    with (tmp_path / "report" / "runs.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [row["arm"] for row in rows] == ["'=1+1", *shown[1:]]
    assert rows[1]["score"] == "-1.0"
