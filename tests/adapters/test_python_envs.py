import logging
import random
import sys

import numpy as np
import pytest
from outside_packages import mpe2_task
from toy_envs import Cameras, Depot, Relay, Walk

from covey.core.errors import SettingsError, TaskError
from covey.envs.random_play import random_actions
from covey.envs.registry import adapt
from covey.envs.vector.task import best_worker_count


def local(source, env_args=None, **options):
    return adapt(source, env_args or {}, name="toy", env_workers=0, **options)


def play(pool, seeds, steps):
    rng, observations = np.random.default_rng(0), [pool.reset(seeds)]
    for _ in range(steps):
        observations.append(pool.step(random_actions(pool.spec, observations[-1], rng))[0])
    return np.array([observation.vector for observation in observations])


def test_a_time_out_keeps_its_last_observation_and_the_next_slot_resets():
    with local(Walk, {"limit": 3}).open(4) as pool:
        pool.reset(range(4))
        slots = [pool.step(np.tile([1, 3], (4, 1))) for _ in range(5)]
    assert [seen.vector[2, 1, :2].tolist() for seen, _ in slots] == [
        [3, 1], [3, 2], [3, 3], [0, 0], [3, 1]
    ]  # fmt: skip
    assert [got.truncated[2] for _, got in slots] == [False, False, True, False, False]
    assert [got.rewards[2].tolist() for _, got in slots] == [[1, 2]] * 3 + [[0, 0], [1, 2]]
    assert all(seen.alive.all() and not got.terminated.any() for seen, got in slots)


def test_seed_0_gives_12_different_starts_that_repeat():
    with local(Walk, {"limit": 1}).open(4) as pool:
        first, again = play(pool, range(4), 5), play(pool, range(4), 5)
    assert len(set(first[::2, :, 0, 2].ravel())) == 12
    np.testing.assert_array_equal(first, again)


def test_rows_match_names_as_agents_leave_and_join():
    task = local(Relay)
    assert task.spec.agents[0].observation_space.keys == ("observation",)
    assert (task.spec.state_size, task.notices) == (2, ())
    with task.open(1) as pool:
        start = pool.reset([0])
        slots = [pool.step(np.array([[2, 4, 0]])) for _ in range(4)]
    assert start.alive[0].tolist() == [1, 1, 0]
    assert start.action_mask[0].tolist() == [[1, 0, 1, 0, 0], [1, 0, 1, 1, 1], [1, 1, 1, 0, 0]]
    assert [s.alive[0].tolist() for s, _ in slots] == [[1, 1, 0], [0, 1, 0], [0, 1, 1], [0, 1, 1]]
    # Each reward is the action as the environment got it, counted from its space's start.
    assert [o.rewards[0].tolist() for _, o in slots] == [[3, 4, 0], [3, 4, 0], [0, 4, 0], [0, 4, 1]]
    last, outcome = slots[-1]
    assert last.vector[0].tolist() == [[0, 0, 0, 0], [14, 14, 14, 0], [24, 24, 24, 24]]
    assert last.state.tolist() == [[4, -4]]
    assert (outcome.truncated[0], outcome.terminated[0]) == (True, False)


def test_a_true_end_beats_a_time_out_on_the_same_step():
    class Both(Walk):
        def step(self, actions):
            observations, _, _, truncated, infos = super().step(actions)
            return observations, -1.5, truncated, truncated, infos

    with local(Both, {"limit": 1}).open(1) as pool:
        pool.reset([0])
        _, outcome = pool.step(np.zeros((1, 2), int))
    assert (outcome.terminated[0], outcome.truncated[0]) == (True, False)
    assert outcome.rewards.tolist() == [[-1.5, -1.5]]


def test_images_masks_in_info_and_a_team_reward():
    task = local(Cameras, log_info=("first",))
    assert "no state()" in task.notices[0]
    with task.open(1, render=True) as pool:
        start = pool.reset([0])
        _, outcome = pool.step(np.array([[[2, 1], [0, 0]]]))
        np.testing.assert_array_equal(pool.render(), start.image[0, 0])
    assert (start.image.dtype, start.alive, start.state) == (np.uint8, None, None)
    np.testing.assert_array_equal(start.image[0, 1], Cameras.picture.transpose(1, 2, 0) + 1)
    assert start.action_mask[0, 0].tolist() == [[1, 0, 1], [0, 1, 0]]
    assert task.spec.team_reward == "mean"
    assert (outcome.rewards.mean(), outcome.info["first"][0], outcome.terminated[0]) == (6, 2, True)


def test_a_mask_in_the_info_holds_for_its_own_step_only():
    class Sometimes(Walk):
        def misbehave(self, observations, rewards, infos):
            infos["b"]["action_mask"] = np.array([0, 0, 1, 0])

    with local(Sometimes, {"fault_step": 2}).open(1) as pool:
        pool.reset([0])
        masks = [pool.step(np.full((1, 2), 2))[0].action_mask[0] for _ in range(3)]
    assert np.sum(masks, axis=-1).tolist() == [[4, 4], [4, 1], [4, 4]]


def test_xuance_style_classes():
    task = local(Depot, {"limit": 2})
    assert (task.spec.max_steps, task.spec.state_size) == (2, 5)
    with task.open(3) as pool:
        assert pool.reset([7, 8, 9]).vector[:, 0, 0].tolist() == [7, 8, 9]
        (seen, first), (last, second) = (pool.step(np.full((3, 2), 3)) for _ in range(2))
    assert seen.alive[0].tolist() == last.alive[0].tolist() == [False, True]
    assert seen.action_mask[0].tolist() == [[1, 1, 1, 1], [1, 1, 0, 1]]
    assert not seen.vector[:, 0].any()
    assert not (first.terminated.any() or first.truncated.any() or second.terminated.any())
    assert second.truncated.all()
    assert second.rewards[0].tolist() == [0, 3]  # the dead robot was sent the no-op


def test_global_generators_give_the_same_results_on_any_number_of_workers():
    random.seed(1), np.random.seed(1)
    expected_draws = random.random(), np.random.rand()
    random.seed(1), np.random.seed(1)
    task, results = local(Depot, {"limit": 2}), []
    for task.env_workers in (0, 2):
        with task.open(3) as pool, task.open(1) as alone:
            results += [play(pool, [0, 1, 2], 7), play(pool, [0, 1, 2], 7)]
            np.testing.assert_array_equal(play(alone, [2], 7)[:, 0], results[0][:, 2])
    for result in results[1:]:
        np.testing.assert_array_equal(result, results[0])
    assert len(set(results[0][:, :, 1, 1:].ravel())) == 8 * 3 * 2
    assert (random.random(), np.random.rand()) == expected_draws


def test_log_info(caplog):
    task = local(Walk, {"fault": "report", "fault_step": 2}, log_info=("success", "sucess"))
    assert [notice for notice in task.notices if "log_info" in notice] == [
        "log_info: 'sucess' was not in the info of a trial episode of toy"
    ]
    with caplog.at_level(logging.WARNING), task.open(1) as pool:
        pool.reset([0])
        infos = [pool.step(np.zeros((1, 2), int))[1].info for _ in range(7)]
    np.testing.assert_array_equal([info["success"][0] for info in infos[:3]], [np.nan, 0.5, np.nan])
    assert (infos[1]["won"][0], infos[1]["won"].dtype) == (1, np.float32)
    assert caplog.messages == ["log_info: 'sucess' has not appeared in the info of toy"]


def test_a_huge_state_is_left_out_with_a_notice():
    class Huge(Walk):
        def state(self):
            return np.zeros((100, 100, 3))

    task = local(Huge)
    assert task.spec.state_size == 0
    assert "30,000 numbers" in task.notices[0]


def test_options_are_read_as_their_defaults_are():
    mpe2_task("simple_spread_v4")
    options = {"N": "2", "max_cycles": 1e1, "continuous_actions": "false"}
    spec = local("pettingzoo/mpe2.simple_spread_v4", options).spec
    assert (spec.n_agents, spec.max_steps, spec.action_kind) == (2, 10, "discrete")


def test_a_module_in_the_current_folder(tmp_path, monkeypatch):
    (tmp_path / "my_local_task.py").write_text("from toy_envs import Walk as parallel_env\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", list(sys.path))
    assert local("pettingzoo/my_local_task").spec.names == ("a", "b")


@pytest.mark.parametrize(
    ("source", "env_args", "message"),
    [
        ("pettingzoo/no_such_module", {}, "neither installed nor in the current folder"),
        ("pettingzoo/mpe2.simple_sprad_v4", {}, "did you mean 'mpe2.simple_spread_v4'"),
        ("pettingzoo/mpe2.simple_spread_v4", {"max_cycle": 7}, "did you mean 'max_cycles'"),
        ("pettingzoo/toy_envs", {}, "no parallel_env or env"),
        ("pettingzoo/toy_envs.py", {}, "not a module's name"),
        ("python/toy_envs:Walks", {}, "did you mean 'Walk'"),
        ("python/toy_envs:Walk", {"limits": 3}, "did you mean 'limit'"),
        ("python/toy_envs", {}, "names no class"),
        ("gymnasium/rware:rware-tiny-2ag-v9", {}, "did you mean 'rware-tiny-2ag-v2'"),
        ("gymnasium/rware:rware-tiny-2ag-v2", {"max_step": 3}, "did you mean 'max_steps'"),
        (lambda size: Walk(size), {}, "option size is required"),
        (Walk(), {}, "pass its class"),
    ],
)
def test_wrong_names_and_options(source, env_args, message):
    if "mpe2" in str(source):
        mpe2_task("simple_spread_v4")
    with pytest.raises(SettingsError, match=message) as caught:
        local(source, env_args)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("source", "message"),
    [("gymnasium/CartPole-v1", "one space for each agent"), (dict, "builds a dict")],
)
def test_what_is_not_a_team_is_refused(source, message):
    with pytest.raises(TaskError, match=message):
        local(source)


def test_workers_are_used_only_where_they_pay():
    assert best_worker_count(16, 200e-6, cores=2) == 2
    assert best_worker_count(16, 5e-6, cores=2) == 0
    assert best_worker_count(1, 1.0, cores=8) == 0
    assert best_worker_count(16, 1.0, cores=1) == 0
    assert best_worker_count(4, 1.0, cores=64) == 4
