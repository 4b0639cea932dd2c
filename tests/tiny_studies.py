"""Settings that all the tests of studies share, so that they share one compiled program too."""

TINY = {
    "running_steps": 2000,
    "parallels": 8,
    "horizon_size": 5,
    "test_episode": 7,
    "eval_interval": 400,
    "log_interval": 200,
    "learning_rate": 0.003,
    "representation_hidden_size": [6],
}
TASK = "games/climbing"
STUDY = {"algorithms": ["iac"], "tasks": [TASK], "seeds": 2, "settings": TINY}


def metrics(run):
    return (run / "metrics.csv").read_text()
