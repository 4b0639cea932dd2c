"""Run the docs' code blocks, with every run cut short. As a script, rewrite their tables."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import xuance_configs
from outside_packages import mpe2_task

from covey.algorithms import resolve
from covey.algorithms.registry import ALGORITHMS
from covey.cli import listing
from covey.cli.main import main
from covey.config.files import dump_yaml, read_yaml

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)
TABLE = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.S)
CAPS = {"running_steps": 3000, "test_episode": 2, "buffer_size": 20_000}
CAPS |= {"n_epochs": 1, "imitation_updates": 20, "teacher_steps": 200}
FLOORS = {"training_frequency": 500}  # a short run would otherwise reuse each step many times
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def with_fresh_tables(text):
    def table(match):
        header, *rows = getattr(listing, match[2])()
        rows = [(f"`{row[0]}`", *row[1:]) for row in rows]
        lines = [header, ["---"] * len(header), *rows]
        return match[1] + "".join(f"| {' | '.join(line)} |\n" for line in lines) + match[3]

    return TABLE.sub(table, text)


@pytest.fixture(autouse=True)
def _only_built_in_algorithms(monkeypatch):
    registered = dict(ALGORITHMS)
    for name in [name for name, algorithm in registered.items() if not algorithm.built_in]:
        del ALGORITHMS[name]
    yield
    ALGORITHMS.clear()
    ALGORITHMS.update(registered)


@each_page
def test_tables_are_current_and_links_lead_somewhere(page):
    text = page.read_text("utf-8")
    assert text == with_fresh_tables(text), "run: python tests/test_docs.py"
    for link in re.findall(r"\]\(([^)#:]+)[)#]", BLOCK.sub("", text)):
        assert (page.parent / link).exists(), link


def run_command(line):
    words = shlex.split(line, comments=True)
    if words[:1] != ["covey"] or "--ray" in words:  # installing, benchmarks and clusters
        return
    if any("mpe2" in word for word in words):
        mpe2_task("simple_spread_v4")
    if "RUN" in words and not Path("RUN").exists():
        main(["train", "iac", "mpe/simple_spread_v3", "--out", "RUN"])
    main(words[1:])


@each_page
@pytest.mark.slow
def test_code_blocks_run(page, tmp_path, monkeypatch):
    def capped(model, values, kind):
        caps = {name: cap for name, cap in CAPS.items() if name in model.model_fields}
        cuts = {name: min(values.get(name) or cap, cap) for name, cap in caps.items()}
        cuts |= {name: floor for name, floor in FLOORS.items() if name in model.model_fields}
        return validate(model, {**values, **cuts}, kind)

    validate = resolve.validate
    monkeypatch.setattr(resolve, "validate", capped)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    shutil.copytree(ROOT / "examples", "examples")
    shutil.copytree(ROOT / "examples", ".", dirs_exist_ok=True)
    Path("simple_spread_v3.yaml").write_text(dump_yaml(xuance_configs.config("iac")))
    names = {"__name__": "__main__"}
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        assert language in ("python", "console", "yaml", "text", "json", "bash")
        if language == "python":
            exec(compile(code, str(page), "exec"), names)
        elif language == "yaml":
            named = re.match(r"# (\S+\.yaml)", code)
            file = Path(named[1] if named else "block.yaml")
            file.write_text(code, "utf-8")
            assert read_yaml(file)
        elif language == "console":
            for line in code.replace("\\\n", " ").splitlines():
                run_command(line)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(with_fresh_tables(page.read_text("utf-8")), "utf-8")
