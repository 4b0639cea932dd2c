import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from covey.config.files import dump_yaml, parse_value, read_yaml
from covey.core.errors import SettingsError

CLEAN = "learning_rate: 0.001\nrunning_steps: 10000000\nuse_rnn: true\nsizes: [64]\nname: café\n"
EXPECTED = {
    "learning_rate": 0.001,
    "running_steps": 10_000_000,
    "use_rnn": True,
    "sizes": [64],
    "name": "café",
}


@pytest.fixture
def read(tmp_path):
    def write_and_read(content):
        path = tmp_path / "réglages 設定.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_yaml(path)

    return write_and_read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("0.001", "1e-3"),
        CLEAN.replace("10000000", "1e7"),
        CLEAN.replace("10000000", "10_000_000"),
        CLEAN.replace("true", "True"),
        CLEAN.replace("true", "yes"),
        CLEAN.replace("[64]", "[64, ]"),
        CLEAN.replace(" ", "\xa0"),
        CLEAN.replace("\n", "\u202f\n").encode("utf-16"),
        "---\n# a comment\n" + CLEAN.rstrip(),
    ],
)
def test_saved_forms_give_the_clean_result(read, content):
    assert read(content) == EXPECTED


@pytest.mark.parametrize("content", ["", "\ufeff", "# nothing\n", "---\n"])
def test_an_empty_file_has_no_settings(read, content):
    assert read(content) == {}


def test_text_and_keys_keep_their_meaning(read):
    data = read("a: 'no'\nb: 2024-01-02\nc: [0,99]\nd: '0,99'\nenv_args: {on: no, y: n, 3: 4}\n")
    assert data == {
        "a": "no",
        "b": "2024-01-02",
        "c": [0, 99],
        "d": "0,99",
        "env_args": {"on": False, "y": "n", 3: 4},
    }


def test_no_break_spaces_are_spaces_except_in_quotes(read):
    pasted = "tasks:\n  - a\n  - b: {c: 1, d: 2} # it's\nvariants:\n  v: 'x y'\n  w: \"x y\"\n"
    assert read(pasted.replace(" ", "\xa0")) == {
        "tasks": ["a", {"b": {"c": 1, "d": 2}}],
        "variants": {"v": "x\xa0y", "w": "x\xa0y"},
    }


def test_aliases_and_merges(read):
    assert read("a: &x {p: 1, q: 2}\nb: {q: 3, <<: *x}\n")["b"] == {"p": 1, "q": 3}


BOMB = "k0: &k0 [x]\n" + "".join(f"k{i + 1}: &k{i + 1} [{f'*k{i}, ' * 9}]\n" for i in range(20))
CHAIN = "k0: &k0 [x]\n" + "".join(f"k{i + 1}: &k{i + 1} [*k{i}]\n" for i in range(100))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a: 1\nb: 2\na: 3\n", "yaml, line 3: duplicate key 'a'"),
        ("a:\n\tb: 2\n", "yaml, line 2: .*tab"),
        ("a: 1\r\ngamma: 0,99\r\n", "yaml, line 2: 0,99 is ambiguous"),
        ("a: {gamma: 0,99}\n", "line 1: .*decimals with a point"),
        ("a: [1, 2\nb: 3\n", "from line 1"),
        ("a: 1\n---\nb: 2\n", "line 2: .*another document"),
        ("- 1\n", "must hold `key: value`"),
        ("a: !!python/object/apply:os.getcwd []\n", "line 1: the tag .* is not allowed"),
        ("a: !!python/name:os.getcwd\n", "line 1: the tag .* is not allowed"),
        ("a: !!int x\n", "not a valid int"),
        ("a: &a [*a]\n", "contains itself"),
        ("a: café".encode("cp1252"), "not UTF-8"),
        pytest.param(BOMB, "aliases expand", id="bomb"),
        pytest.param(CHAIN, "nested too deeply", id="chain"),
        pytest.param("a: " + "[" * 100_000, "nested too deeply", id="deep"),
        pytest.param("#" * 1_000_001, "over 1 MB", id="large"),
    ],
)
def test_bad_files_are_named(read, content, message):
    with pytest.raises(SettingsError, match=message):
        read(content)


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(SettingsError, match=r"absent\.yaml: no such file"):
        read_yaml(tmp_path / "absent.yaml")
    with pytest.raises(SettingsError, match="is a folder"):
        read_yaml(tmp_path)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("[64, 64]", [64, 64]),
        ("1e-3", 0.001),
        ("-3", -3),
        ("no", False),
        ("null", None),
        ("{N: 6}", {"N": 6}),
        ("'12'", "12"),
        *[(text, text) for text in ["3m", "a: b", "run #2", "*.csv", "*", "C:\\runs", "=", "_"]],
    ],
)
def test_command_line_values(text, value):
    assert parse_value(text) == value
    assert type(parse_value(text)) is type(value)


@pytest.mark.parametrize("text", ["0,99", "[64, 64"])
def test_bad_command_line_values(text):
    with pytest.raises(SettingsError, match="cannot read the value"):
        parse_value(text)


TEXT = st.text(max_size=8) | st.sampled_from(
    ["yes", "No", "1e3", "0,99", "null", "<<", "1_0", "a\xa0b"]
)
DATA = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.dictionaries(TEXT, DATA, max_size=3))
def test_what_is_dumped_reads_back(tmp_path_factory, data):
    path = tmp_path_factory.getbasetemp() / "dumped.yaml"
    path.write_text(dump_yaml(data), encoding="utf-8")
    assert read_yaml(path) == data
