"""What a report offers a paper: tables, aggregates, references and other libraries' results."""

import json

import numpy as np
import pytest
from fake_runs import fake_run

import covey
from covey.studies.plan.runs import PlannedRun, write_manifest
from covey.studies.report import figures, marl_eval, tables

CLIMBING, PENALTY = "games/climbing", "games/penalty"


def read(*sources, **options):
    return covey.report(*sources, out=False, verbose=False, **options)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for seed in range(2):
        baseline = {"references": {"baseline": {"name": "sim:rule", "mean_return": 4 + seed}}}
        fake_run(folder / f"a{seed}", [0, 2, 9 + seed], seed, "iac", record=baseline)
        fake_run(folder / f"b{seed}", [0, 1, 2 + 2 * seed], seed, "coma")
        fake_run(folder / f"c{seed}", [-200, -100 - 50 * seed], seed, "iac", PENALTY)
        fake_run(folder / f"d{seed}", [-200, 0], seed, "coma", PENALTY)
    return folder


def test_tables_have_even_precision_and_the_references(runs):
    table = tables.scores_by_arm(read(runs, published={PENALTY: {"Doe 2020": -20.26}}))
    assert table.markdown().splitlines() == [  # Student's factor for two seeds is 12.706
        r"| task | iac | coma | baseline sim\:rule | Doe 2020 |",
        "| --- | --- | --- | --- | --- |",
        "| games/climbing | 9.50 ± 6.35 | 3.00 ± 12.71 | 4.50 |  |",
        "| games/penalty | -125 ± 318 | 0 ± 0 |  | -20 |",
    ]
    assert r"games/penalty & $-$125 $\pm$ 318 & 0 $\pm$ 0 &  & $-$20 \\" in table.latex()


@pytest.mark.parametrize(
    ("published", "message"),
    [({"games/climb": {"Doe": 1}}, "did you mean"), ({CLIMBING: {"Doe": "high"}}, "climbing: Doe")],
)
def test_published_scores_are_checked(runs, published, message):
    with pytest.raises(covey.SettingsError, match=message):
        read(runs, published=published)


def test_the_profile_and_the_aggregate_curve_by_hand(runs):
    report = read(runs)  # iac's scaled scores are 0.9 and 1, and 0.5 and 0.25
    profile = report.profile("iac")
    assert profile.value[[20, 30, 60, 95, 100]].tolist() == [1, 0.75, 0.5, 0.25, 0]
    assert (profile.low[30], profile.high[30]) == (0.5, 1)
    curve = report.iqm_curve("iac")
    assert curve.x.tolist() == [100, 200, 300]
    assert curve.value == pytest.approx([0, (0.2 + 0.25) / 2, (0.5 + 0.9) / 2])


def test_an_arm_looks_the_same_in_every_figure(runs):
    report = read(runs)  # the arms rank the other way round on the second task
    with figures.styled():
        drawn = [figures.curves(report, task, "step") for task in report.tasks]
        drawn += [figures.profiles(report), figures.iqm_curves(report)]
    looks = set()
    for figure in drawn:
        assert figure.get_figwidth() == 3.25
        (legend,) = figure.legends
        entries = zip(legend.get_texts(), legend.get_lines(), strict=True)
        looks |= {(name.get_text(), line.get_color()) for name, line in entries}
    assert sorted(name for name, _ in looks) == ["baseline sim:rule", "coma", "iac"]
    assert len({colour for _, colour in looks}) == 3
    assert drawn[0].axes[0].lines[-1].get_ydata() == [4.5, 4.5]


def test_one_seeds_compiling_does_not_shrink_the_curves_against_time(tmp_path):
    for seed, start_up in enumerate((30, 0.5)):
        fake_run(tmp_path / str(seed), [0, 10, 20, 30], seed, start_up=start_up)
    seconds, values = read(tmp_path).curves(CLIMBING, "iac", "seconds")
    np.testing.assert_allclose([seconds, *values], [[1, 2, 3, 4], *[[0, 10, 20, 30]] * 2])


def test_an_info_key_is_scored_on_evaluation_episodes_and_never_mixed(tmp_path):
    training = {"info/kwh": [50, 60]}
    evaluation = {"mean_return": 1, "returns": [1], "info": {"kwh": {"mean": 7}}}
    baseline = {"name": "rule", "info": {"kwh": {"mean": 3}}}
    record = {"evaluation": evaluation, "references": {"baseline": baseline}}
    fake_run(tmp_path / "new", [0, 1], columns=training | {"eval_info/kwh": [5, 6]}, record=record)
    fake_run(tmp_path / "old", [0, 1], 1, columns=training)
    report = read(tmp_path, metric="info/kwh")
    assert report.scores(CLIMBING, "iac").tolist() == [7]
    assert report.curves(CLIMBING, "iac").values.tolist() == [[5, 6]]
    assert report.references == {CLIMBING: {"baseline rule": 3}}
    assert "Runs left out because they have no info/kwh: 1." in report.notes
    old = read(tmp_path / "old", metric="info/kwh")
    assert old.scores(CLIMBING, "iac").tolist() == [60]
    assert "training episodes" in old.notes[0]


def test_a_part_of_a_study_keeps_the_users_labels(tmp_path):
    run = fake_run(tmp_path / "task" / "arm" / "seed0", [1])
    write_manifest(tmp_path, [PlannedRun("Climbing", "Ours (small)", run, None)])
    report = read(tmp_path / "task")
    assert (report.tasks, report.arms) == (["Climbing"], ["Ours (small)"])


def results_file(path, run, algo="IAC", key="episode_return", **more):
    steps = {
        "step_10": {"step_count": 2000, key: [3, 5], **more},
        "step_9": {"step_count": 1000, key: 1},
        "absolute_metrics": {key: [5, 7]} if run == "seed_0" else {},
    }
    path.write_text(json.dumps({"Games": {"Climbing": {algo: {run: steps}}}}))
    return path


def test_other_libraries_results_join_the_task_and_never_the_arm(runs, tmp_path):
    results_file(tmp_path / "theirs.json", "seed_0")
    report = read(runs, tmp_path)
    assert report.arms == ["iac", "coma", "IAC (theirs)"]
    assert report.scores(CLIMBING, "IAC (theirs)").tolist() == [6]
    steps, values = report.curves(CLIMBING, "IAC (theirs)")
    assert (steps.tolist(), values.tolist()) == ([1000, 2000], [[1, 4]])
    assert "IAC (theirs)" in str(report)


def test_files_add_up_to_an_arm_only_if_they_are_alike_and_hold_other_runs(tmp_path):
    results_file(tmp_path / "a.json", "seed_0")
    results_file(tmp_path / "b.json", "seed_1")
    results_file(tmp_path / "c.json", "seed_1")
    results_file(tmp_path / "d.json", "seed_2", win_rate=[80])
    report = read(tmp_path)
    assert report.arms == ["IAC", "IAC (c)", "IAC (d)"]
    assert report.scores("Games/Climbing", "IAC").tolist() == [6, 4]
    assert read(tmp_path, metric="win_rate").scores("Games/Climbing", "IAC (d)").tolist() == [0.8]


def test_a_reports_json_reads_back_and_is_not_counted_twice(runs, tmp_path):
    ours = read(runs)
    (tmp_path / "marl_eval.json").write_text(marl_eval.dump(ours.runs))
    assert read(tmp_path).iqm == ours.iqm
    (tmp_path / "report.html").touch()
    assert len(read(runs, tmp_path).runs) == len(ours.runs)


@pytest.mark.parametrize(
    "text", ["[1]", "{}", '{"a": {"b": 1', '{"e": {"t": {"a": {"r": {"step_1": {"return": 1}}}}}}']
)
def test_other_json_is_refused_or_named(runs, tmp_path, text):
    (tmp_path / "other.json").write_text(text)
    with pytest.raises(covey.RunError, match=r"other\.json"):
        read(tmp_path / "other.json")
    assert "other.json" in read(runs, tmp_path).notes[0]
