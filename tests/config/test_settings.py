import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from covey.algorithms.registry import ALGORITHMS
from covey.algorithms.resolve import resolve
from covey.api import get_runner
from covey.config import presets
from covey.config.layers import parse_assignments
from covey.config.settings import Settings
from covey.core.errors import SettingsError
from covey.envs.catalogue import example_tasks

SPREAD = "mpe/simple_spread_v3"
BUILT_IN = [name for name, algorithm in ALGORITHMS.items() if algorithm.built_in]


def settle(algo="iac", task=SPREAD, **given):
    return resolve({"algo": algo, "task": task}, given)


def test_later_layers_win(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text("gamma: 0.5\nparallels: 7\nenv_args:\n  N: 4\n  max_cycles: 9\n")
    chosen = get_runner("iac", "mpe", "simple_spread_v3", file, gamma=0.25, env_args={"N": 5})
    assert chosen.settings.gamma == 0.25
    assert chosen.settings.parallels == 7
    assert chosen.settings.env_args == {"N": 5, "max_cycles": 9}
    assert (
        chosen.settings.horizon_size == presets.preset(SPREAD, ("policy_gradient",))["horizon_size"]
    )
    assert chosen.settings.keep_checkpoints == Settings.model_fields["keep_checkpoints"].default


@pytest.mark.parametrize("written", ["1e7", "10_000_000", '"10000000"', "'1e7'", "10000000.0"])
def test_counts_read_as_people_write_them(written):
    given = parse_assignments([f"running_steps={written}"])
    assert settle(**given).settings.running_steps == 10_000_000


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"algo": "ipo"}, "unknown algorithm 'ipo'; did you mean 'ippo'"),
        ({"task": "mpe/simple_sprad_v3"}, "simple_spread_v3"),
        ({"task": "mep/simple_spread_v3"}, "did you mean 'mpe/simple_spread_v3'"),
        ({"task": "simple_spread_v3"}, "did you mean 'mpe/simple_spread_v3'"),
        ({"lerning_rate": 1}, "did you mean 'learning_rate'"),
        ({"env_args.max_cycle": 7}, "did you mean 'max_cycles'"),
        ({"gamma": 1.5}, "gamma=1.5: input should be less than or equal to 1"),
        ({"gamma": float("nan")}, "gamma=nan"),
        ({"parallels": 0}, "parallels=0"),
        ({"parallels": True}, "parallels=True"),
        ({"running_steps": 1.5}, "running_steps=1.5"),
        ({"running_steps": 1e12}, "less than or equal to 2000000000"),
        ({"activation": "rellu"}, "'relu'"),
        ({"use_parameter_sharing": "groups"}, "group"),
        ({"clip_range": 0.1}, "not a setting of iac; it is for ippo, mappo"),
        ({"fingerprint": True}, "it is for iql, vdn, qmix"),
        ({"critic_input": "state"}, "not a setting of iac"),
        ({"algo": "coma", "coordination": "message"}, "no gradient; use iac"),
        ({"algo": "iql", "coordination": "message"}, "cannot learn messages"),
        ({"algo": "qmix", "individual_rewards": True}, "use iql"),
        ({"algo": "vdn", "importance_sampling": True}, "use iql"),
        ({"algo": "iql", "fingerprint": True, "overlap": True}, "needs overlap=false"),
        ({"algo": "qplex", "individual_rewards": True}, "use iql"),
        ({"algo": "happo", "use_parameter_sharing": "group"}, "one agent at a time"),
        ({"algo": "happo", "individual_rewards": True}, "the team's return"),
        ({"algo": "iql", "importance_sampling": True, "replay": False}, "needs replay=true"),
        ({"algo": "iql", "importance_sampling": True, "td_lambda": 0.5}, "needs td_lambda=0"),
        ({"algo": "iql", "replay": True, "buffer_size": 10}, "too small"),
        ({"algo": "ippo", "parallels": 2, "n_minibatch": 3}, "each minibatch needs"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(given, message):
    with pytest.raises(SettingsError) as error:
        settle(**given)
    assert message in str(error.value)
    assert "\n" not in str(error.value)


def test_a_setting_that_is_switched_off_gets_a_notice():
    assert settle(signal_size=3).notices == (
        "signal_size has no effect without coordination=signal",
    )
    assert settle(signal_size=3, coordination="signal").notices == ()


@pytest.mark.parametrize("algo", BUILT_IN)
def test_presets_hold_only_settings_of_their_algorithm_and_survive_storing(algo):
    for task in [*example_tasks(), "pettingzoo/anything"]:
        kind = ALGORITHMS[algo].settings
        assert presets.preset(task, (*kind.kinds, algo)).keys() <= kind.model_fields.keys()
        stored = settle(algo, task).settings.effective()
        again = resolve(stored)
        assert (again.settings.effective(), again.notices) == (stored, ())


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    st.sampled_from(BUILT_IN),
    st.sampled_from(example_tasks()),
    st.fixed_dictionaries(
        {},
        optional={
            "parallels": st.integers(1, 5000),
            "horizon_size": st.integers(1, 600),
            "running_steps": st.integers(5001, 10**9),
            "use_rnn": st.booleans(),
        },
    ),
)
def test_presets_make_way_for_what_the_user_chose(algo, task, chosen):
    resolved = settle(algo, task, **chosen).settings
    assert {name: getattr(resolved, name) for name in chosen} == chosen


@pytest.mark.parametrize(
    "given",
    [{"training_frequency": 10**6}, {"start_training": 5000}, {"sequence_length": 1000}],
    ids=str,
)
def test_a_run_that_would_end_before_its_first_update_is_refused(given):
    with pytest.raises(SettingsError, match=f"before its first update.*{next(iter(given))}="):
        settle("iql", running_steps=5000, **given)


def test_a_very_short_run_updates_unless_the_user_said_otherwise():
    short = settle("iql", running_steps=20).settings
    assert short.start_training + short.training_frequency <= 20


def test_a_quoted_task_option_is_stored_as_the_clean_one():
    quoted = settle(env_args={"N": "4", "continuous_actions": "yes"}).settings
    assert quoted.env_args == {"N": 4, "continuous_actions": True}
