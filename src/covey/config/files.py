"""YAML as people write it, to and from plain Python data."""

import io
import os
import re
from typing import Any

from covey.core.errors import SettingsError

MAX_BYTES = 1_000_000
MAX_DEPTH = 32
MAX_ALIASED_VALUES = 20_000

_TAG = "tag:yaml.org,2002:"
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NUMBER_WITH_COMMA = re.compile(r"[-+]?\d[\d.]*(,\d[\d.]*)+([eE][-+]?\d+)?")
# Text pasted from a web page or a chat has spaces that YAML takes for letters.
_QUOTED_OR_ODD_SPACE = re.compile(
    r"""((?<!\w)(?:"(?:[^"\\\n]|\\.)*"|'[^'\n]*'))|[\xa0\u2000-\u200a\u202f\u3000]"""
)


def read_yaml(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The settings in a file. An empty file has none."""
    try:
        with open(os.path.expanduser(path), "rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        reason = "it is a folder" if os.path.isdir(path) else str(error.strerror).lower()
        raise SettingsError(f"cannot read {path}: {reason}") from None
    if len(content) > MAX_BYTES:
        raise SettingsError(f"{path} is over 1 MB, which is too large for a settings file")
    try:
        data = _Reader().read(content)
    except _Problem as problem:
        line = f", line {problem.mark.line + 1}" if problem.mark else ""
        raise SettingsError(f"{path}{line}: {problem}") from None
    if not isinstance(data, dict | None):
        raise SettingsError(f"{path} must hold `key: value` lines, but it holds {data!r:.60}")
    return data or {}


def parse_value(text: str) -> Any:
    """One command-line value. Whatever is not a number, flag, list or mapping stays text."""
    reader = _Reader()
    try:
        structured = text.lstrip().startswith(("[", "{", "'", '"'))
        return reader.read(text) if structured else reader.read_bare(text)
    except _Problem as problem:
        raise SettingsError(f"cannot read the value {text!r:.80}: {problem}") from None


def dump_yaml(data: Any) -> str:
    """Plain data as text that `read_yaml` reads back, with keys in their given order."""
    from ruamel.yaml.representer import SafeRepresenter

    class Representer(SafeRepresenter):
        def ignore_aliases(self, data: Any) -> bool:
            return True

        def represent_text(self, text: str) -> Any:
            misread = text.lower() in _FLAGS or _NUMBER_WITH_COMMA.fullmatch(text)
            style = '"' if misread or not text.isprintable() else None
            return self.represent_scalar(_TAG + "str", text, style)

        def represent_items(self, items: Any) -> Any:
            flat = not any(isinstance(item, dict | list | tuple) for item in items)
            return self.represent_sequence(_TAG + "seq", items, flow_style=flat)

    Representer.add_representer(str, Representer.represent_text)
    Representer.add_representer(list, Representer.represent_items)
    Representer.add_representer(tuple, Representer.represent_items)
    yaml, text = _yaml(), io.StringIO()
    yaml.Representer, yaml.default_flow_style, yaml.width = Representer, False, MAX_BYTES
    yaml.sort_base_mapping_type_on_output = False
    yaml.dump(data, text)
    return text.getvalue()


def _yaml() -> Any:
    from ruamel.yaml import YAML

    return YAML(typ="safe", pure=True)


class _Problem(Exception):
    def __init__(self, message: str, mark: Any = None) -> None:
        super().__init__(message)
        self.mark = mark


class _Reader:
    """Builds data from the parser's nodes, so no tag can name a Python object."""

    def __init__(self) -> None:
        self.yaml = _yaml()
        self.yaml.max_depth = MAX_DEPTH
        self.seen: set[int] = set()
        self.copies = 0

    def read(self, content: bytes | str) -> Any:
        from ruamel.yaml.composer import MaxDepthExceededError
        from ruamel.yaml.error import MarkedYAMLError
        from ruamel.yaml.reader import Reader, ReaderError

        try:
            if isinstance(content, bytes):
                content = content.decode(str(Reader(content).encoding))
            root = self.yaml.compose(_QUOTED_OR_ODD_SPACE.sub(lambda each: each[1] or " ", content))
        except MaxDepthExceededError as error:
            raise _Problem("the values are nested too deeply", error.problem_mark) from None
        except ReaderError as error:
            raise _Problem(f"it is not UTF-8 text (at position {error.position})") from None
        except MarkedYAMLError as error:
            if "'\\t'" in str(error.problem):
                raise _Problem("YAML allows no tab here; use spaces", error.problem_mark) from None
            start = error.context_mark
            context = f", {error.context} from line {start.line + 1}" if start else ""
            raise _Problem(f"{error.problem}{context}", error.problem_mark) from None
        return None if root is None else self.build(root, 0)

    def read_bare(self, text: str) -> Any:
        from ruamel.yaml.nodes import ScalarNode

        tag = self.yaml.resolver.resolve(ScalarNode, text, (True, False))
        return self.scalar(ScalarNode(tag, text))

    def build(self, node: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise _Problem("an alias contains itself or is nested too deeply", node.start_mark)
        if id(node) in self.seen:
            self.copies += 1 + len(node.value) // 100  # long text weighs more
            if self.copies > MAX_ALIASED_VALUES:
                raise _Problem("its aliases expand to too much data", node.start_mark)
        self.seen.add(id(node))
        if node.id == "scalar":
            return self.scalar(node)
        if node.tag not in (_TAG + "seq", _TAG + "map"):
            raise _Problem(f"the tag {node.tag} is not allowed", node.start_mark)
        if node.id == "mapping":
            return self.mapping(node, depth + 1)
        return [self.build(item, depth + 1) for item in node.value]

    def mapping(self, node: Any, depth: int) -> dict[Any, Any]:
        merged: dict[Any, Any] = {}
        own: dict[Any, Any] = {}
        for key_node, value_node in node.value:
            mark = key_node.start_mark
            if key_node.id != "scalar":
                raise _Problem("a key must be a name", mark)
            key, value = self.build(key_node, depth), self.build(value_node, depth)
            if key_node.tag == _TAG + "merge":
                for source in value if isinstance(value, list) else [value]:
                    if not isinstance(source, dict):
                        raise _Problem("only mappings can be merged with <<", mark)
                    merged = source | merged
                continue
            if type(key) is int and node.flow_style and value_node.value == "":
                raise _Problem(f"{key} has no key; write decimals with a point, as in 0.99", mark)
            if depth == 1 or key_node.tag == _TAG + "str":
                key = key_node.value
            if key in own:
                raise _Problem(f"duplicate key {key!r}", mark)
            own[key] = value
        return merged | own

    def scalar(self, node: Any) -> Any:
        kind, text = node.tag.removeprefix(_TAG), node.value
        if kind in ("int", "float", "bool", "null"):
            try:
                return self.yaml.constructor.construct_object(node)
            except ValueError, LookupError:
                if not text.strip("+-._"):
                    return text
                raise _Problem(f"{text!r:.40} is not a valid {kind}", node.start_mark) from None
        if kind not in ("str", "timestamp", "merge", "value", "yaml"):
            raise _Problem(f"the tag {node.tag} is not allowed", node.start_mark)
        if node.style:
            return text
        if _NUMBER_WITH_COMMA.fullmatch(text):
            raise _Problem(
                f"{text:.40} is ambiguous; write a decimal as 0.99, a count as 10000, "
                "a list as [64, 64], and text in quotes",
                node.start_mark,
            )
        return _FLAGS.get(text.lower(), text)
