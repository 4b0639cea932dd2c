"""Logs: what `record` writes, what a user may write, and what is refused."""

import csv
import random
from dataclasses import replace

import jax
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from meters import Meters
from random_policies import CONTINUOUS, MIXED, SEVERAL, random_steps
from toy_envs import Cameras

import covey
from covey.cli.main import main
from covey.core.encoding import encode_action, encode_mask
from covey.core.observations import encode_observation
from covey.core.spaces import Box, Composite, Discrete, map_boxes
from covey.envs.preprocessing import read_as
from covey.envs.registry import make_task
from covey.storage.logs.files import read_log, write_log
from covey.storage.logs.log import Log
from covey.training.recording import play_log
from covey.training.trainer import TEST

PAIR = covey.TeamSpec(
    (
        covey.AgentSpec("a", Box((2,)), Discrete(3, start=1)),
        covey.AgentSpec("b", Discrete(2), Discrete(2)),
    )
)
BY_HAND = """\
episode,step,agent,observation_0,observation_1,action,reward,terminated,info/cost,note
7,1,a,0.5,1.5,3,1.5,false,2,
7,1,b,1,,0,2,true,4,left
7,2,a,2,3,1,-1,false,,
7,2,b,,,,5,,,
7,3,a,4,5,,,,,
10,0,a,6,7,2,0,true,1,
10,0,b,0,,1,3,true,,
"""


def read_text(text, tmp_path, spec=PAIR, encoding="utf-8"):
    (tmp_path / "log.csv").write_text(text, encoding, newline="")
    return read_log(tmp_path / "log.csv", spec)


def assert_same(one, other):
    assert jax.tree.structure(one) == jax.tree.structure(other)
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), one, other)


def test_a_log_written_by_hand(tmp_path):
    log = read_text(BY_HAND, tmp_path)
    assert log.ended.tolist() == [False, False, True, False, True]
    assert log.terminal.tolist() == [False, False, False, False, True]
    assert log.observation.vector[:, 0].tolist() == [[0.5, 1.5], [2, 3], [4, 5], [6, 7], [6, 7]]
    assert log.observation.vector[:4, 1].tolist() == [[0, 1], [0, 0], [0, 0], [1, 0]]
    assert log.observation.alive.tolist() == [[1, 1], [1, 0], [1, 0], [1, 1], [0, 0]]
    assert log.actions.tolist() == [[2, 0], [0, 0], [0, 0], [1, 1], [0, 0]]
    assert log.rewards.tolist() == [[1.5, 2], [-1, 5], [0, 0], [0, 3], [0, 0]]
    np.testing.assert_array_equal(log.info["cost"], [3, np.nan, np.nan, 1, np.nan])


def shuffled(text):
    header, *rows = text.splitlines(keepends=True)
    return header + "".join(random.Random(0).sample(rows, len(rows)))


@pytest.mark.parametrize(
    ("change", "encoding"),
    [
        (shuffled, "utf-8"),
        (lambda text: text.replace(",", ";").replace(".", ",").replace("\n", "\r\n"), "utf-8-sig"),
        (lambda text: text.replace(",", "\t").replace("true", "TRUE"), "utf-16"),
        (lambda text: "Site 4\n\n" + text.replace("\n7,2", "\n\n,,,,,,,,,\n7,2") + "\n", "utf-8"),
        (lambda text: text.replace("\n7,2", "\n  \n7,2").replace("left", '"two\nlines"'), "utf-8"),
        (lambda text: text.replace(",", ", ").replace("episode", "Episode"), "utf-8"),
    ],
)
def test_a_log_as_people_save_it(change, encoding, tmp_path):
    saved = read_text(change(BY_HAND), tmp_path, encoding=encoding)
    assert_same(saved, read_text(BY_HAND, tmp_path))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("observation_1", "obs_1", "no column observation_1"),
        ("note", "observation_2", "observation_2 has no place"),
        ("note", "reward", "reward appears 2 times"),
        ("terminated", "done", "no column terminated"),
        ("2,3,1,-1", "2,3,0,-1", "line 4: action is 0, but must be a whole number from 1 to 3"),
        ("2,3,1,-1", "2,3,1.5,-1", "line 4: action is 1.5"),
        ("2,3,1,-1", "2,,1,-1", "line 4: observation_1 is empty"),
        ("2,3,1,-1", "2,high,1,-1", "line 4: observation_1 is 'high', which is no number"),
        ("2,3,1,-1", "2,3,1,", "line 4: reward is empty"),
        ("2,3,1,-1", "2,3,1,-1,0", "Row #4"),
        ("b,1,,0", "b,1,9,0", "line 3: observation_1 must be empty"),
        ("b,1,,0", "b,2,,0", "line 3: observation_0 is 2"),
        ("10,0,b", " \n  \n10,0,c", "line 10: the agent c"),
        ("10,0,b", "10,0,c", "line 8: the agent c is not one of a, b"),
        ("7,2,b", "7,1,b", "line 5: b already has a row"),
        ("10,0,b", "10,2,b", "line 8: episode 10 has no row for step 1"),
        ("10,0,b", "10,1e12,b", "line 8: episode 10 has no row for step 1"),
        ("10,0,b", ",0,b", "line 8: episode is empty"),
        ("4,5,,,", "4,5,,8,", "line 6: the episode's last observation has a reward"),
        ("1.5,false", "1.5,true", "line 2: every agent is terminated"),
        ("1.5,false", "1.5,2", "line 2: terminated is 2"),
    ],
)
def test_a_fault_is_refused_with_its_row(old, new, message, tmp_path):
    with pytest.raises(covey.RunError, match=message):
        read_text(BY_HAND.replace(old, new), tmp_path)


def test_points_beside_decimal_commas_are_not_guessed_at(tmp_path):
    european = BY_HAND.replace(",", ";").replace(".", ",")
    with pytest.raises(covey.RunError, match=r"line 7: observation_1 is '1\.250', but the file"):
        read_text(european.replace("6;7", "6;1.250"), tmp_path)


def test_an_accent_in_a_name_may_be_a_character_of_its_own(tmp_path):
    team = covey.TeamSpec((replace(PAIR.agents[0], name="\u00e4"), PAIR.agents[1]))
    saved = read_text(BY_HAND.replace(",a,", ",a\u0308,"), tmp_path, team)
    assert_same(saved, read_text(BY_HAND, tmp_path))


def test_parquet_may_hold_lists_and_structs(tmp_path):
    space = Composite((Box((2, 2)), Discrete(2)), ("grid", "gear"))
    spec = covey.TeamSpec((covey.AgentSpec("0", space, Discrete(2)),))
    rows = [
        {"episode": "x", "step": step, "agent": 0, "action": step, "reward": 1, "terminated": False}
        | {"observation": {"grid": [[1, 2], [3, step]], "gear": step}, "action_mask": [True, True]}
        for step in (0, 1)
    ]

    def read():
        pq.write_table(pa.Table.from_pylist(rows), tmp_path / "log.parquet")
        return read_log(tmp_path / "log.parquet", spec)

    assert read().observation.vector[:2, 0].tolist() == [[1, 2, 3, 0, 1, 0], [1, 2, 3, 1, 0, 1]]
    rows[1]["action_mask"] = [True, False]
    with pytest.raises(covey.RunError, match="row 2: the action is one that"):
        read()
    rows[1]["observation"]["grid"].append([5])
    with pytest.raises(covey.RunError, match=r"row 2: observation\.grid has 5 numbers, not 4"):
        read()


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize("spec", [CONTINUOUS, SEVERAL, MIXED], ids=["box", "several", "mixed"])
def test_every_space_comes_back_as_it_was_written(spec, suffix, tmp_path, monkeypatch):
    monkeypatch.setattr("covey.storage.logs.log.CELLS_PER_BATCH", 100)
    monkeypatch.setattr("covey.storage.logs.writing.MOST_COLUMNS", 100)
    spec = replace(spec, agents=(replace(spec.agents[0], name="=left"), spec.agents[1]))
    agents, slots = [covey.RandomAgent(agent.action_space) for agent in spec.agents], []
    for seen, masks in random_steps(spec, 6, 0):
        slots.append([])
        for index, name in enumerate(spec.names):
            vector, image = encode_observation(spec, index, seen[name])
            mask = masks[name]
            action = encode_action(spec, index, agents[index].act(None, mask))
            slots[-1].append(
                (vector, None if mask is None else encode_mask(spec, index, mask), image, action)
            )
    vector, mask, image, actions = (
        None if slots[0][0][at] is None else np.array([[own[at] for own in slot] for slot in slots])
        for at in range(4)
    )
    ended = np.arange(6) % 3 == 2
    actions[ended] = 0
    rewards = np.float32(np.arange(12).reshape(6, 2) / 7 * ~ended[:, None])
    seen = covey.Observation(vector, mask, image=image)
    log = Log(seen, ended, np.arange(6) == 2, actions, rewards, {})
    write_log(tmp_path / f"log{suffix}", log, spec)
    assert_same(read_log(tmp_path / f"log{suffix}", spec), log)
    if suffix == ".csv":
        assert ',"=left"' not in (tmp_path / "log.csv").read_text()


def test_the_command_records_what_the_task_did(tmp_path, capsys):
    out, task = tmp_path / "new" / "log.csv", "python/meters:Meters"
    words = ["record", "meters:high", "--task", task, "--episodes", "20", "--out", str(out)]
    main(words)
    rows = list(csv.DictReader(out.read_text().splitlines()))
    first = [(row["step"], row["agent"], row["action"], row["truncated"]) for row in rows[:7]]
    assert first == [
        *(("0", "a", "3", "false"), ("0", "b", "2", "false")),
        *(("1", "a", "3", "false"), ("1", "b", "3", "false")),
        *(("2", "a", "3", "false"), ("3", "a", "3", "true"), ("4", "a", "", "")),
    ]
    for row in filter(lambda row: row["action"], rows):
        assert row["observation_0"] == row["step"]
        assert float(row["reward"]) == float(row["observation_1"]) * int(row["action"])
    built = make_task(Meters)
    log = read_log(out, built.spec)
    assert_same(log, play_log("meters:high", built, 20, [0, TEST]))
    assert log.observation.state[:5, 0].tolist() == [0, 5, 11, 14, 17]
    assert log.info["used"][:4].tolist() == [5, 11, 14, 17]
    with pytest.raises(SystemExit, match="1"):
        main(words)
    assert "already exists" in capsys.readouterr().err


def test_a_compiled_task_is_recorded_as_it_is_scored(tmp_path):
    task, options = "games/climbing", {"env_args": {"max_cycles": 3}, "seed": 2}
    path = covey.record("random", tmp_path / "log.parquet", 9, task=task, **options)
    log = read_log(path, make_task(task, options["env_args"]).spec)
    scored = covey.evaluate("random", task, 9, **options)
    assert log.rewards.mean(1).reshape(9, 4).sum(1).tolist() == scored.returns.tolist()
    payoffs = np.array([[11, -30, 0], [-30, 7, 0], [0, 6, 5]])
    assert (log.rewards[:, 0] == payoffs[*log.actions.T] * ~log.ended).all()


def test_images_are_scaled_down_alike_in_playing_and_in_reading(tmp_path):
    task = make_task(Cameras, env_workers=0)
    halved = task.spec.with_observation_spaces(
        map_boxes(
            lambda box: replace(box, shrink=2) if box.image_shape else box, a.observation_space
        )
        for a in task.spec.agents
    )
    whole = play_log("random", task, 2, [0])
    write_log(tmp_path / "log.parquet", whole, task.spec)
    scaled = play_log("random", read_as(task, halved), 2, [0])
    played = ~scaled.ended
    assert scaled.observation.image.shape[2:] == halved.image_shape != task.spec.image_shape
    stored = read_log(tmp_path / "log.parquet", halved)
    assert (stored.observation.image[played] == scaled.observation.image[played]).all()
