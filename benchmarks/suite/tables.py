"""The stored results beside their targets. A scaled score is 0 for a random team."""

from collections import defaultdict
from statistics import median

from commands import header, row

from suite import ALGORITHMS, FOR_EVERY_ALGORITHM, HALVES, SEEDS, TASKS, records

Q_CRITICS, Q_CRITIC_STEPS, Q_CRITIC_SEEDS, Q_CRITIC_SCORE = ALGORITHMS[-3:], 3_000_000, 5, -10.5
MISSING = "not run"


class Results:
    def __init__(self, folder):
        self._rows = defaultdict(list)
        for source in ("references", "presets", "covey", "sb3"):
            for found in records.read(folder, source):
                self._rows[source, found.algo, found.task, found.steps].append(found)

    def of(self, source, algo, task, field="score", steps=None):
        """Each seed's figure, at the suite's budget unless `steps` is given."""
        steps = steps or {"references": 0, "covey": task.covey_steps}.get(source, task.steps)
        return [getattr(found, field) for found in self._rows[source, algo, task.name, steps]]

    def scaled(self, scores, task, reference):
        """With a random team at 0 and the reference's median at 1. Empty if there is no scale."""
        random = self.of("references", "random", task)
        if not (random and reference) or median(reference) <= random[0]:
            return []
        return [(score - random[0]) / (median(reference) - random[0]) for score in scores]


def summary(scores, form=",.5g"):
    if len(scores) < 2:
        return format(scores[0], form) if scores else MISSING
    return f"{median(scores):{form}} ({min(scores):{form}})"


def verdict(scores, reference, is_met, seeds=None):
    if not (scores and reference):
        return MISSING
    few = "" if len(scores) >= (seeds or len(SEEDS)) else f", on {len(scores)} of the seeds"
    return ("met" if is_met() else "missed") + few


def compare(results, task, algo, reference, is_met):
    """The cells under `compared`. `is_met` takes Covey's scores and the scaled ones."""
    scores = results.of("covey", algo, task)
    scaled = results.scaled(scores, task, reference)
    return (
        summary(results.of("references", "random", task)),
        summary(reference),
        summary(scores),
        summary(scaled, ".2f") if scaled else "",
        verdict(scores, reference, lambda: is_met(scores, scaled)),
    )


def compared(reference):
    return "Random", reference, "Covey", "Scaled", "Target"


def best_presets(results, tasks):
    print("\n### `auto` on disguised tasks: at least the best preset's score\n")
    header("Task", "Best preset", *compared("Its score"))
    for task in (task for task in tasks if task.kind == "disguised"):
        tried = {algo: got for algo in ALGORITHMS if (got := results.of("presets", algo, task))}
        best = max(tried, key=lambda algo: median(tried[algo]), default="")
        goal = tried.get(best, [])
        row(task.name, best, *compare(results, task, "auto", goal, at_least(goal)))


def at_least(goal):
    return lambda scores, _: median(scores) >= median(goal)


def own_presets(results, tasks):
    if not (tasks := [task for task in tasks if task.name in FOR_EVERY_ALGORITHM]):
        return
    print("\n### Every algorithm, disguised: 90% of its preset, and no seed below 70%\n")
    header("Task", "Algorithm", *compared("Preset"))
    for task in tasks:
        for algo in ALGORITHMS:
            goal = results.of("presets", algo, task)

            def is_met(scores, scaled, goal=goal):
                if not scaled:  # a preset that is no better than random gives no scale
                    return median(scores) >= median(goal)
                return median(scaled) >= 0.9 and min(scaled) >= 0.7

            row(task.name, algo, *compare(results, task, algo, goal, is_met))


def rules(results, tasks):
    print("\n### `auto` on simulators: beats the rule\n")
    header("Task", *compared("Rule"))
    for task in (task for task in tasks if task.kind == "simulator"):
        goal = results.of("references", "rule", task)

        def is_met(scores, _, goal=goal):
            return median(scores) > goal[0]

        row(task.name, *compare(results, task, "auto", goal, is_met))


def peers(results, tasks):
    print("\n### `auto` on Python tasks: SB3's score, in half the steps and a tenth of the time\n")
    header("Task", *compared("SB3"), "Share of wall time", "Share of CPU time", "Time target")
    for task in (task for task in tasks if task.kind == "python"):
        goal, shares = results.of("sb3", "ppo", task), []
        for clock in ("wall_seconds", "cpu_seconds"):
            ours = results.of("covey", "auto", task, clock)
            theirs = results.of("sb3", "ppo", task, clock)
            shares.append(median(ours) / median(theirs) if ours and theirs else None)
        row(
            task.name,
            *compare(results, task, "auto", goal, at_least(goal)),
            *(MISSING if share is None else f"{share:.2f}" for share in shares),
            verdict(ours, theirs, lambda share=shares[0]: share <= 0.1),
        )


def outside_compiled(results, tasks):
    if tasks := [task for task in tasks if task.kind == "jaxmarl"]:
        print("\n### `auto` on JaxMARL, which has no target\n")
        header("Task", "Random", "Covey")
    for task in tasks:
        random, ours = results.of("references", "random", task), results.of("covey", "auto", task)
        row(task.name, summary(random), summary(ours))


def q_critics(results, tasks):
    if (task := TASKS["spread"]) not in tasks:
        return
    print(f"\n### Q critics on spread: {Q_CRITIC_SCORE} within 3M steps, on each of 5 seeds\n")
    header("Algorithm", "Covey", "Target")
    for algo in Q_CRITICS:
        scores = results.of("covey", algo, task, steps=Q_CRITIC_STEPS)

        def is_met(scores=scores):
            return min(scores) >= Q_CRITIC_SCORE

        row(algo, summary(scores), verdict(scores, True, is_met, Q_CRITIC_SEEDS))


def print_tables(folder):
    results = Results(folder)
    print("Each figure is the median over seeds, with the worst seed in brackets.")
    print("A scaled score is 0 for a random team, and 1 for what Covey is compared with.")
    for half in HALVES:
        print(f"\n## The {half} half")
        tasks = [task for task in TASKS.values() if task.half == half]
        for table in (best_presets, own_presets, rules, peers, outside_compiled, q_critics):
            table(results, tasks)
    print("\n`benchmarks/race.py` times the race to a score.")
