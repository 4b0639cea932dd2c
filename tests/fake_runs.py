"""Finished run folders with chosen scores, written by Covey's own writers without training."""

from covey.algorithms.resolve import resolve
from covey.storage.folder import RunFolder
from covey.storage.metrics import MetricsLog


def fake_run(
    path, curve, seed=0, algo="iac", task="games/climbing", pace=1.0, final=None, *,
    start_up=0.0, columns=None, record=None, **given,
):  # fmt: skip
    """`curve` holds the evaluations, 100 steps and `pace` seconds apart."""
    settings = resolve({"algo": algo, "task": task, "seed": seed}, given).settings
    final = curve[-1] if final is None else final
    folder = RunFolder.create(settings, path)
    columns = {"eval_return": curve} | (columns or {})
    rows = [
        {"step": 100 * n, "seconds": start_up + pace * n, "steps_per_second": 1.0}
        | {name: float(values[n - 1]) for name, values in columns.items()}
        for n in range(1, len(curve) + 1)
    ]
    MetricsLog(folder, settings, rows, "fake").close()
    facts = {"evaluation": {"mean_return": final, "returns": [final - 1, final + 1]}}
    folder.write_record(
        status="finished",
        seed=seed,
        steps=rows[-1]["step"],
        seconds=rows[-1]["seconds"],
        team_reward=settings.team_reward or "mean",
        **facts | (record or {}),
    )
    folder.unlock()
    return path
