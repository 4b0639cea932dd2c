import math
import sys
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
from probes import Errand, Kitchen, Treadmill, assemble, optimised
from small_runs import COMMON, assert_same_run, stop_at
from toy_envs import Cameras

import covey
from covey.algorithms import imitation
from covey.algorithms.resolve import resolve
from covey.core.spaces import Box
from covey.core.trajectories import Observation
from covey.maths.distributions import Categorical, Gaussian
from covey.storage.logs.log import Log
from covey.training.imitation.cloning import clone, mistakes
from covey.training.imitation.demonstrations import Demonstrations
from covey.training.imitation.start import imitate
from covey.training.progress import Display
from covey.training.rollout import Collector
from covey.training.trainer import Trainer

sys.path.append(str(Path(__file__).parents[2] / "examples"))
FURNACES = "python/furnaces:Furnaces"


def lessons_of(spec, actions, ended, alive=None, seen=None):
    actions, ended = np.array(actions), np.array(ended, bool)
    rewards = np.ones(actions.shape[:2], np.float32)
    seen = np.zeros((*rewards.shape, spec.team.vector_size), "f4") if seen is None else seen
    log = Log(Observation(seen, alive=alive), ended, ended, actions, rewards, {})
    return Demonstrations.of(log, Collector(spec, 1, "sum", ()), np.random.default_rng(0))


@pytest.mark.parametrize(("turn_based", "waited"), [(False, -1), (True, 1)])
def test_a_log_gives_each_agent_its_previous_action_as_play_would(turn_based, waited):
    spec = assemble("iac", Treadmill(2), use_last_action=True)[0].spec
    spec = replace(spec, team=replace(spec.team, turn_based=turn_based))
    alive = np.array([[1, 0], [0, 1], [1, 1], [0, 1], [1, 1]], bool)
    lessons = lessons_of(spec, [[1, 0], [0, 0], [0, 0], [0, 1], [0, 0]], [0, 0, 1, 0, 1], alive)
    expected = [[-1, -1], [1, -1], [waited, 0], [-1, -1], [-1, 1]]
    assert lessons.timesteps.last_actions.tolist() == expected
    window = lessons.window(np.array([3]), 3, None)
    assert window.timesteps.ended.ravel().tolist() == [False, True, False, False]
    assert window.rewards.ravel().tolist() == [2, 2, 2]


def test_box_actions_are_taken_out_of_the_tasks_units():
    spaces = Box((2,), (0, -math.inf), (3000, math.inf)), Box((1,), 4, 6)
    spec = assemble("iac", Errand(spaces, None))[0].spec
    lessons = lessons_of(spec, np.float32([[[750, 7], [6, 0]], [[0, 0], [0, 0]]]), [0, 1])
    assert lessons.actions.tolist() == [[[-0.5, 7], [1, 0]], [[0, 0], [0, 0]]]


def test_imitation_leaves_some_chance_to_each_legal_action_and_none_to_the_others():
    legal, logits = np.array([True, True, False]), np.log([0.975, 0.025, 9.0])

    def loss(logits):
        return mistakes(Categorical.softmax(logits, legal), 0, None).loss

    assert jax.jit(jax.grad(loss))(logits) == pytest.approx([0, 0, 0], abs=1e-6)


def test_divergences_by_hand():
    teacher, own = (Categorical(np.log(probs)) for probs in ([0.5, 0.5], [0.8, 0.2]))
    assert imitation.divergence(teacher, own) == pytest.approx(math.log(1.25))
    real = np.array([True, False])
    teacher = Gaussian(np.zeros(2), np.log([0.2, 1]), real)
    own = Gaussian(np.array([0.4, 5]), np.log([0.1, 2]), real)
    assert imitation.divergence(teacher, own) == pytest.approx((4 + 0.25 - 1) / 2 + math.log(2))


def test_the_actor_waits_and_gathers_pace_while_its_noise_is_narrowed():
    given = {"init_from": "sim:rule", "critic_warmup_steps": 99, "schedule_steps": 1000}
    learner, train = assemble("iac", Errand((Box((2,), -1, 1),), None), **given)
    paces = imitation.actor_pace(learner.settings, np.array([0, 98, 148, 198, 500]))
    assert paces.tolist() == [0, 0, 0.5, 1, 1]
    teacher, own = (replace(train.teacher, log_std=np.log(x)) for x in ([[1, 1]], [[0.9, 0.2]]))
    halfway = imitation.narrowed(learner.settings, own, teacher, 500)
    assert np.exp(halfway.log_std[0]) == pytest.approx([0.1**0.5, 0.2])


def test_a_teachers_noise_is_not_learned_by_heart():
    """It plays 1 three times in four, whatever it sees, and no observation comes twice."""
    learner = assemble("iac", Treadmill(), representation_hidden_size=[64])[0]
    rng, ended = np.random.default_rng(0), np.arange(800) % 2
    policy = covey.Policy.create(learner.spec, rng)
    seen, actions = rng.standard_normal((2, 800, 1, 3), "f4"), rng.random((800, 1)) < 0.75
    lessons = lessons_of(learner.spec, actions.astype(int), ended, seen=seen[0])
    settings = learner.settings.replacing({"imitation_updates": 1500})
    with optimised():
        policy, error = clone(settings, policy, lessons, rng)
    fresh = lessons_of(learner.spec, actions.astype(int), ended, seen=seen[1])
    window = fresh.window(np.arange(800), 1, policy.weights.network.empty_memory(800))
    chances = jax.jit(lambda: policy.distribution(window).probs[1])()
    assert abs(chances - 0.75).mean() < 0.12
    assert error == pytest.approx(0.25, abs=0.15)


def test_a_teachers_settings_have_no_effect_without_one():
    job = {"algo": "ippo", "task": FURNACES, "teacher_steps": 50, "critic_warmup_steps": 9}
    assert not resolve(job, {"init_from": "sim:rule"}).notices
    for change, idle in [({"init_from": "a.csv"}, 1), ({"init_from": "runs/a"}, 2)]:
        assert len(resolve(job, change).notices) == idle
    (notice,) = resolve(job, {"algo": "vdn", "init_from": "sim:rule"}).notices
    assert notice == "critic_warmup_steps has no effect without a teacher and a critic"


def test_a_start_with_some_skill_explores_little_unless_asked_to():
    job = {"algo": "vdn", "task": "mpe/simple_spread_v3", "init_from": "runs/a"}
    settings = resolve(job, {"end_greedy": 0.02}).settings
    assert (settings.start_greedy, settings.start_gamma) == (0.05, None)
    assert resolve(job, {"start_greedy": 0.7}).settings.start_greedy == 0.7


def test_a_run_starts_as_its_rule_waits_for_its_critic_and_then_beats_it(tmp_path, capsys):
    def burn_low(observation):
        return 1

    def note(progress):
        played[progress.step] = progress.policy.agent("new").action_probabilities([0.0])

    played, settings = {}, {"running_steps": 12_000, "log_interval": 500, "test_episode": 8}
    settings |= {"parallels": 16, "horizon_size": 5, "n_epochs": 1, "n_minibatch": 1}
    settings |= {"critic_warmup_steps": 1200, "imitation_updates": 200, "teacher_steps": 100}
    settings |= {"learning_rate": 0.005, "callbacks": note, "out": tmp_path, "devices": 1}
    result = covey.train("ippo", FURNACES, init_from=burn_low, **settings)
    said = "Imitated 100 steps of 25 episodes: 100.0% of its actions are the teacher's"
    assert said in capsys.readouterr().err
    first, second, *_, last = played.values()
    assert first[1] == pytest.approx(0.95 + 0.05 / 3, abs=0.02)
    assert (first == second).all()
    assert last[2] > 0.9
    assert np.nanmin(result.metrics["eval_return"]) >= 4 * (3 + 2)
    assert result.mean_return == pytest.approx(4 * (5 + 3), abs=1)
    penalties = result.metrics["teacher_loss"]
    assert np.nanmax(penalties) > 0 == penalties[-1]


class Cook:
    """It remembers its order, which it sees on the first step only."""

    def act(self, observation):
        if observation.any():
            self.order = int(observation.argmax())
        return self.order


@pytest.fixture(scope="module")
def kitchen(tmp_path_factory):
    """Settings for a Q-learner with a memory, and a log of a team that plays perfectly."""
    log = covey.record(Cook, tmp_path_factory.mktemp("log") / "cooks.parquet", 150, task=Kitchen())
    settings = COMMON | {"init_from": log, "imitation_updates": 300, "use_rnn": True}
    settings |= {"recurrent_hidden_size": 16, "representation_hidden_size": [16]}
    return settings | {"q_hidden_size": [], "batch_size": 6, "training_frequency": 16}


@pytest.mark.slow
def test_q_learning_keeps_a_skill_that_needs_memory_and_resumes_without_the_log(kitchen, tmp_path):
    log = kitchen["init_from"].copy(tmp_path / "copy.parquet")
    settings = kitchen | {"init_from": log}
    whole = covey.train("qmix", Kitchen(), out=tmp_path / "whole", **settings)
    best = Kitchen.best_returns(whole.evaluation.lengths)
    assert whole.evaluation.returns == pytest.approx(best)

    covey.train("qmix", Kitchen(), out=tmp_path / "parts", callbacks=stop_at(600), **settings)
    log.unlink()
    covey.resume(tmp_path / "parts", env=Kitchen())
    assert_same_run(whole.run_dir, tmp_path / "parts")


def test_replay_holds_the_teachers_steps_and_joins_none_to_a_stranger(kitchen):
    trainer = Trainer(resolve(kitchen, {"algo": "qmix", "task": FURNACES}).settings, Kitchen())
    imitate(trainer, Display(False))
    taught = -int(trainer.state.per_env.algorithm.skipped[0]) * trainer.settings.horizon_size
    trainer.advance(1)
    buffer = jax.tree.map(np.asarray, trainer.state.per_env.algorithm)
    played, seen = ~buffer.timesteps.ended[:, :taught], buffer.timesteps.observation
    clock = seen.state[:, : taught + 1, -4:] @ np.arange(1, 5)  # 0 once the time is up
    assert played.sum() > 400
    assert (clock[:, 1:] == (clock[:, :-1] + 1) % 5)[played].all()
    everyone_paid = seen.alive[:, :taught].mean(-1)
    assert buffer.moves[2][:, :taught, 0][played] == pytest.approx(everyone_paid[played])


def test_an_algorithm_that_cannot_be_kept_near_its_teacher_is_refused():
    class Drifting(covey.Algorithm):
        def create(self, train, rng):
            return ()

        def learn(self, train, rollout, clock):
            weights = jax.tree.map(lambda x: 0.9 * x, train.policy.weights)
            return train._replace(policy=replace(train.policy, weights=weights)), {}

    with pytest.raises(covey.SettingsError, match=r"self.improve.*to start from a teacher"):
        covey.train(Drifting, Treadmill(), init_from="sim:rule", **COMMON)


def dial(observation):
    return np.float32([1500 + 1000 * observation[0]])


def glance(observation, action_mask):
    return np.array([2, 1])


def closeness(cues, actions):
    return -abs(actions[:, 0] - 1500 - 1000 * cues).mean() / 1000


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "own"), [("happo", {}), ("masac", {"training_frequency": 2, "batch_size": 18})]
)
def test_box_actions_stay_near_a_teacher_that_is_already_the_best(algo, own, tmp_path):
    task, settings = Errand((Box((1,), 0, 3000),) * 2, closeness), COMMON | own
    settings |= {"imitation_updates": 600, "actor_hidden_size": [16], "critic_hidden_size": [16]}
    result = covey.train(algo, task, init_from=dial, out=tmp_path, **settings)
    assert np.nanmin(result.metrics["eval_return"]) > -0.15  # random play loses about 1


@pytest.mark.slow
def test_a_python_task_with_images_several_choices_and_messages_is_imitated(tmp_path):
    settings = {"running_steps": 48, "imitation_updates": 100, "coordination": "message"}
    settings |= {"critic_warmup_steps": 48, "teacher_steps": 30, "use_obsnorm": True}
    result = covey.train("iac", Cameras, init_from=glance, out=tmp_path, **COMMON | settings)
    team = covey.load_policy(result.run_dir, greedy=True)
    actions = team.act(dict.fromkeys(team.names, Cameras.picture))
    assert [each.tolist() for each in actions.values()] == [[2, 1], [2, 1]]
