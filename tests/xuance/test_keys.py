import re
import subprocess
import sys
from argparse import Namespace

import pytest
from toy_envs import Depot, Walk
from xuance_configs import BY_ALGO, config, written

import covey
from covey.algorithms import resolve
from covey.compat.xuance.configs import settle as settle_xuance
from covey.core.errors import SettingsError


@pytest.fixture
def runner(tmp_path):
    def build(values, **keywords):
        return covey.get_runner(config_path=written(tmp_path, values), **keywords)

    return build


def idle_keys(runner):
    (notice,) = runner.notices
    return set(re.search("no effect here: ([^;]*)", notice)[1].split(", "))


def holds(settings, **expected):
    assert {name: getattr(settings, name) for name in expected} == expected


def test_iac(runner):
    built = runner(config("iac"))
    holds(built.settings, algo="iac", task="mpe/simple_spread_v3", horizon_size=2, gamma=0.99)
    holds(built.settings, use_layer_norm=True, representation_hidden_size=(64,))
    holds(built.settings, individual_rewards=False, use_linear_lr_decay=False)
    assert {"learner", "use_global_state", "huber_delta", "activation_action"} < idle_keys(built)


@pytest.mark.parametrize("algo", ["maddpg", "matd3", "isac", "masac"])
def test_actor_critics_with_replay(runner, algo):
    built = runner(config(algo))
    holds(built.settings, learning_rate=0.01, learning_rate_critic=0.001, tau=0.001, td_lambda=0)
    holds(built.settings, training_frequency=400, batch_size=256, sequence_length=1)
    holds(built.settings, individual_rewards=True, actor_update_delay=1 + (algo == "matd3"))
    if "sac" in algo:
        holds(built.settings, alpha=0.01, use_automatic_entropy_tuning=True)
    else:  # a tenth of a range of 1 is a fifth of a radius
        holds(built.settings, start_noise=0.2, end_noise=0.002)
    assert not idle_keys(built) & {"sigma", "tau", "learning_rate_actor"}
    often = runner(config(algo, parallels=2, training_frequency=1, n_epochs=6))
    holds(often.settings, training_frequency=1, gradient_steps=3)


def test_a_config_that_cannot_learn_is_refused(runner):
    with pytest.raises(SettingsError, match="before its first update"):
        runner(config("iql", start_training=5000, running_steps=2000))


@pytest.mark.parametrize(("algo", "noted"), [("iac", True), ("coma", True), ("ippo", False)])
def test_passes_and_minibatches_keep_their_counts(runner, algo, noted):
    built = runner(config(algo, n_epochs=10, n_minibatch=2))
    holds(built.settings, n_epochs=10, n_minibatch=2)
    assert ("later updates are not weighted" in built.notices[0]) == noted
    assert built.settings.effective().get("use_importance_weights") is (False if noted else None)


def test_rewards_are_scaled_only_if_a_whole_config_says_so(runner, monkeypatch):
    monkeypatch.setitem(covey.REGISTRY_MULTI_AGENT_ENV, "Depot", Depot)
    values = config("iql", env_name="Depot", env_id="north")
    holds(runner(values).settings, use_rewnorm=False)
    built = runner(values | {"use_rewnorm": True, "rewnorm_range": 5})
    holds(built.settings, use_rewnorm=True)
    assert idle_keys(built) & {"use_rewnorm", "rewnorm_range"} == {"rewnorm_range"}


def test_coma_keeps_out_what_xuances_learner_ignores(runner):
    built = runner(config("coma"))
    holds(built.settings, td_lambda=0.8, learning_rate=7e-4, horizon_size=200, ent_coef=0)
    holds(built.settings, use_advnorm=False, use_value_norm=False, decay_step_greedy=2_500_000)
    assert {"ent_coef", "vf_coef", "use_advnorm"} < idle_keys(built)
    typed = runner(config("coma"), ent_coef=0.3, learning_rate=0.02)
    holds(typed.settings, ent_coef=0.3, learning_rate=0.02)
    assert "learning_rate_actor" in idle_keys(typed) and "ent_coef" not in idle_keys(typed)


def test_mappo(runner):
    settings = runner(config("mappo", use_gae=False)).settings
    holds(settings, critic_input="state", individual_rewards=True, horizon_size=25, gae_lambda=1)
    assert settings.env_args == {"continuous_actions": True}


@pytest.mark.parametrize(("parallels", "frequency"), [(16, 25), (16, 1), (6, 4), (5, 10)])
def test_updates_come_as_often_as_in_xuances_loop(runner, parallels, frequency):
    steps = 1200 * parallels
    updates = sum(step % frequency == 0 for step in range(0, steps, parallels))
    settings = runner(config("iql", parallels=parallels, training_frequency=frequency)).settings
    assert steps / settings.training_frequency == updates


def test_epsilon_falls_as_in_xuance(runner):
    assert runner(config("iql")).settings.decay_step_greedy == 2_500_000
    assert runner(config("vdn")).settings.decay_step_greedy == 156_250


def test_the_warehouse(tmp_path):
    path = written(tmp_path, config("qmix", warehouse=True))
    settings = covey.get_runner("qmix", "robotic_warehouse", "rware-tiny-2ag-v1", path).settings
    holds(settings, task="rware/rware-tiny-2ag-v2", env_args={"max_steps": 100})
    holds(settings, team_reward="mean", buffer_size=100_000, training_frequency=16)


def test_recurrent_configs_count_episodes(runner):
    built = runner(config("iac", use_rnn=True))
    holds(built.settings, representation_hidden_size=(64, 64, 64), horizon_size=2 * 26)
    assert "representation_hidden_size" in idle_keys(built)
    settings = runner(config("qmix", use_rnn=True, buffer_size=500, n_epochs=8)).settings
    holds(settings, buffer_size=500 * 26, sequence_length=26, training_frequency=16 * 25 / 8)


@pytest.mark.parametrize("algo", BY_ALGO)
def test_each_key_changes_the_settings_or_is_named_and_no_preset_applies(runner, algo, monkeypatch):
    values = config(algo)
    built = runner(values)
    monkeypatch.setattr(resolve, "preset", lambda *_: {"use_obsnorm": True, "reward_scale": 3})
    assert runner(values).settings == built.settings
    others = {"activation": "tanh", "normalize": None, "log_dir": "x", "use_rnn": True}
    others |= {"parallels": 8, "training_frequency": 7}
    others |= {"representation": "Basic_MLP", "activation_action": "tanh"}
    for key in values.keys() - idle_keys(built) - {"agent", "env_name", "env_id"}:
        value = values[key]
        if key in others or isinstance(value, bool):
            other = others.get(key, not value)
        else:
            other = value * 2 if isinstance(value, int | list) and value else value / 2 + 0.001
        changed = settle_xuance(values | {key: other}, {}, {}).settings
        assert changed.effective() != built.settings.effective(), key


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"buffer_size": 40}, "multiple of parallels=16"),
        ({"use_rnn": True, "rnn": "LSTM"}, "one GRU layer"),
        ({"use_rnn": True, "N_recurrent_layers": 2}, "one GRU layer"),
        ({"normalize": "BatchNorm"}, "only LayerNorm"),
        ({"env_name": "StarCraft2", "env_id": "2s3z"}, "smax/2s3z"),
        ({"env_name": "StarCraft2", "env_id": "corridor"}, "smax/3m"),
        ({"env_name": "Football", "scenario": "academy"}, "environment Football, which Covey"),
        ({"env_name": "atari", "env_id": "pong_v3", "obs_type": "ram"}, "environment atari, which"),
        ({"learning_rat": 0.1}, "did you mean 'learning_rate'"),
        ({"lr": 0.1}, "unknown setting 'lr'"),
        ({"parallels": "many"}, "parallels='many'"),
        ({"agent": "MFQ"}, "unknown algorithm"),
    ],
)
def test_refusals(runner, changes, message):
    with pytest.raises(SettingsError, match=message):
        runner(config("iac", **changes))


def test_keys_that_xuance_ignores_or_that_belong_to_a_replaced_task_are_named(runner):
    assert "train_per_step" in idle_keys(runner(config("vdn", True, train_per_step=False)))
    football = config("vdn", env_name="Football", env_id="3v1", scenario="academy", num_agent=3)
    assert {"scenario", "num_agent"} < idle_keys(runner(football, env="games/climbing"))
    with pytest.raises(SettingsError, match="did you mean 'gamma'"):
        runner(football | {"gama": 0.5}, env="games/climbing")
    with pytest.raises(SettingsError, match="environment Football, which"):
        runner(football, env="football", env_id="3v1")


@pytest.mark.parametrize(("name", "advice"), [("is_test", "mode='test'"), ("method", "with algo")])
def test_older_xuances_arguments_say_what_took_their_place(name, advice):
    with pytest.raises(SettingsError, match=f"{name} is an argument of older XuanCe.*{advice}"):
        covey.get_runner(env="mpe", env_id="simple_spread_v3", **{name: True})


def test_parsed_arguments_lie_over_the_file_or_the_preset(tmp_path):
    flags = {"algo": "iac", "env": "mpe", "env_id": "simple_spread_v3", "device": "cuda:0"}
    parsed = Namespace(**flags, seed=7, gamma=None, test=0, my_flag=True)
    call = "iac", "mpe", "simple_spread_v3"
    built = covey.get_runner(*call, written(tmp_path, config("iac")), parsed)
    holds(built.settings, seed=7, gamma=0.99)
    assert {"device", "my_flag"} < idle_keys(built)
    tuned = covey.get_runner(*call, seed=7).settings
    assert covey.get_runner(*call, parser_args=parsed).settings == tuned


def test_own_keys_are_told_from_slips(runner, monkeypatch):
    class Reader(Depot):
        def __init__(self, config):
            self.size = config.hidden_size

    for name, source in (("Depot", Reader), ("Walk", Walk)):
        monkeypatch.setitem(covey.REGISTRY_MULTI_AGENT_ENV, name, source)
    values = config("iql", env_name="Depot", env_id="north", hidden_size=3, colour="red")
    built = runner(values)
    assert built.settings.env_args.items() >= values.items()
    assert "go to the environment alone: hidden_size, colour" in built.notices[0]
    with pytest.raises(SettingsError, match=r"did you mean 'gamma'.*under env_args"):
        runner(values | {"gama": 0.5})
    with pytest.raises(SettingsError, match="unknown setting 'hidden_size'"):
        runner(values | {"env_name": "Walk"})


def test_recursive_dict_update_copies():
    basic = {"a": {"b": 1, "c": 2}, "d": 3}
    merged = covey.recursive_dict_update(basic, {"a": {"b": 5}, "e": {"f": 6}})
    assert merged == {"a": {"b": 5, "c": 2}, "d": 3, "e": {"f": 6}}
    assert basic["a"]["b"] == 1


def test_translation_imports_no_jax(tmp_path):
    path = written(tmp_path, config("qmix", use_rnn=True))
    code = (
        "import sys, covey; covey.get_runner(config_path=sys.argv[1]); print('jax' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, path], text=True) == "False\n"
