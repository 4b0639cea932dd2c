"""Every pair of teams is scored, each in its own seats."""

import csv
import json
from unittest import mock

import meters
import numpy as np
import pytest
from meters import Meters
from PIL import Image
from random_policies import save_random_policy
from scipy import stats

import covey
from covey.cli.main import main
from covey.training import playing

RULES = ["meters:low", "meters:high", "--task", "python/meters:Meters", "--episodes", "20"]


def test_the_command_gives_the_matrix_that_is_worked_out_by_hand(tmp_path, capsys):
    prices = covey.evaluate(meters.low, Meters, 20).returns / 3
    # Over an episode, a plays 4 when low and 12 when high, and b plays 2 and 5.
    moves = np.add.outer([4, 12], [2, 5]) / 2
    main(["crossplay", *RULES, "--out", str(tmp_path)])
    assert "meters:high" in capsys.readouterr().out
    with (tmp_path / "crossplay.csv").open() as file:
        cells = list(csv.DictReader(file))
    assert (cells[1]["row"], cells[1]["column"]) == ("meters:low", "meters:high")
    for cell, factor in zip(cells, moves.ravel(), strict=True):
        truth = factor * prices.mean(), *stats.ttest_1samp(factor * prices, 0).confidence_interval()
        assert [float(cell[key]) for key in ("mean_return", "low", "high")] == pytest.approx(truth)
    assert Image.open(tmp_path / "crossplay.png").width > 500

    main(["crossplay", *RULES, "--out", str(tmp_path), "--seats", "b", "--json"])
    printed = json.loads(capsys.readouterr().out)
    means = [cell["mean_return"] for cell in printed["cells"]]
    assert means == pytest.approx(moves.T.ravel() * prices.mean())
    assert printed["whole"]["mean"] == pytest.approx(5.75 * prices.mean())
    assert printed["difference"]["mean"] == pytest.approx(0)


def test_runs_are_mixed_compiled_and_the_diagonal_is_what_evaluate_gives(tmp_path, monkeypatch):
    task = "games/dec_tiger"
    spec = covey.make(task).spec
    first = save_random_policy(tmp_path / "a.safetensors", spec, task=task, use_rnn=True)
    monkeypatch.setattr(playing, "play_pool", mock.Mock(side_effect=AssertionError))
    monkeypatch.chdir(tmp_path)
    result = covey.crossplay(first, "random", episodes=50, greedy=False)
    whole = covey.evaluate(first, episodes=50, greedy=False)
    assert result.scores[0][0].returns.tolist() == whole.returns.tolist()
    assert len(set(result.means.ravel())) == 4
    assert list(tmp_path.iterdir()) == [first]


@pytest.mark.parametrize(
    ("teams", "more", "error"),
    [
        (["random"], {}, "at least two teams"),
        (["random"] * 2, {"seats": ["c"]}, "agent 'c'"),
        (["random"] * 2, {"seats": ["a", "b"]}, "2 of the task's 2"),
        (["random"] * 2, {"best": True}, "are for runs"),
    ],
)
def test_what_cannot_be_mixed_is_refused(teams, more, error):
    with pytest.raises(covey.SettingsError, match=error):
        covey.crossplay(*teams, task=Meters, **more)
