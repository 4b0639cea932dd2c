"""Digests of what a run is made from besides its settings: the user's code and `init_from`."""

import ast
import contextlib
import dis
import hashlib
import os
import re
import site
import sys
import sysconfig
from argparse import Namespace
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from functools import cache, lru_cache, partial
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from itertools import pairwise
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from covey.algorithms.registry import find_algorithm
from covey.config.plugins import GIVEN, named_in
from covey.config.settings import Settings
from covey.config.stored import in_full, is_whole
from covey.config.task_names import CLASS_KEY, REGISTRY_ENV
from covey.storage.folder import start_file

PLAIN = str | bytes | int | float | complex | range | Enum | PurePath | np.generic | None
ENTRY_POINT = re.compile(r"([\w.]+):[\w.]+")


def ingredients(settings: Settings, source: Any = None) -> dict[str, str]:
    """A digest for each part that can be found, by a name to show. Nothing is imported.

    `source` is the user's own class or factory, if the task has one.
    """
    family, _, task_id = settings.task.partition("/")
    objects = [] if settings.built_in_task else [REGISTRY_ENV.get(family, source)]
    if family == "gymnasium" and ":" not in task_id:
        spec = getattr(sys.modules.get("gymnasium"), "registry", {}).get(task_id)
        objects += [spec.entry_point, spec.kwargs, spec.max_episode_steps] if spec else []
        task_id = spec.entry_point if spec and isinstance(spec.entry_point, str) else ""
    objects += find_algorithm(settings.algo).own_parts
    if not is_whole(settings.effective()["env_args"]):
        objects.append(settings.env_args)
    homes = [task_id] if family in ("python", "pettingzoo", "gymnasium") else []
    homes.append(str(settings.env_args.get(CLASS_KEY, "")).partition("/")[2])
    for _, name in named_in(dict(settings)):
        homes.append(name)
        if kind := GIVEN.get(name):  # a script's class, whose defaults are part of its code
            fields = vars(kind)["Settings"].model_fields if "Settings" in vars(kind) else {}
            objects += [kind, {key: field.default for key, field in fields.items()}]

    reader = _Reader(named=[home.partition(":")[0] for home in homes])
    if objects := [each for each in objects if not isinstance(each, str | None)]:
        reader.digests["your script's code"] = _digest("\n".join(reader.words(objects)).encode())
    if start := start_file(settings.init_from):
        with contextlib.suppress(OSError):  # it is asked for only if a run has yet to start
            reader.digests["init_from"] = _digest(start.read_bytes())
    return reader.digests


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _find(module: str) -> Path | None:
    """The module's source file, found as `import` would find it."""
    top, *rest = module.split(".")
    if module == "__main__" or not top.isidentifier():
        return None
    finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
    spec = next(filter(None, (finder.find_spec(top, None) for finder in finders)), None)
    spec = spec or PathFinder.find_spec(top, [os.getcwd()])
    for part in rest:
        spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or ()))
    file = spec.origin if spec else getattr(sys.modules.get(module), "__file__", None)
    return Path(file) if file and file.endswith(".py") else None


@cache
def _libraries() -> list[Path]:
    folders = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    return [Path(folder).resolve() for folder in folders]


@lru_cache(maxsize=1024)
def _parse(source: bytes, package: str) -> tuple[str, list[str]]:
    """A digest that comments and layout do not change, and the modules that it may import."""
    try:
        tree = ast.parse(source)
    except SyntaxError:
        return _digest(source), []
    imports: list[str] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            with contextlib.suppress(ImportError):
                parent = resolve_name("." * node.level + (node.module or ""), package)
                imports += [f"{parent}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Constant) and (entry := ENTRY_POINT.fullmatch(str(node.value))):
            imports.append(entry[1])
    return _digest(ast.unparse(tree).encode()), imports


class _Reader:
    """Follows code through the user's modules and script, and stops at other packages."""

    def __init__(self, named: list[str]) -> None:
        self.digests: dict[str, str] = {}
        self._packages = {name.partition(".")[0] for name in named}
        self._modules: set[str] = set()
        self._seen: dict[int, Any] = {}
        for name in named:
            self.add_module(name)

    def add_module(self, name: str) -> None:
        if not name or name in self._modules:
            return
        self._modules.add(name)
        top, parent = name.partition(".")[0], name.rpartition(".")[0]
        self.add_module(parent)
        if top == "covey" or (file := _find(name)) is None:
            return
        if top in self._packages or not any(map(file.resolve().is_relative_to, _libraries())):
            with contextlib.suppress(OSError):
                package = name if file.stem == "__init__" else parent
                self.digests[f"the module {name}"], imports = _parse(file.read_bytes(), package)
                for imported in imports:
                    self.add_module(imported)

    def words(self, value: Any) -> Iterator[str]:
        """Text that is the same in every process, and differs if `value` may act differently."""
        if _is_data(value):
            yield in_full(value)
        elif isinstance(value, set | frozenset):
            yield str(sorted(in_full(item) for item in value if isinstance(item, PLAIN | tuple)))
        elif isinstance(value, tuple) or id(value) not in self._seen:
            self._seen[id(value)] = value  # kept, so that no other object takes its id
            yield f"{type(value).__name__}("
            for part in self._parts(value):
                yield from self.words(part)
            yield ")"

    def _parts(self, value: Any) -> Iterable[Any]:
        match value:
            case ModuleType():
                self.add_module(value.__name__)
                return [value.__name__]
            case list() | tuple():
                return value
            case dict():
                return value.items()
            case partial():
                return [value.func, value.args, value.keywords]
            case MethodType():
                return [value.__func__, value.__self__]
            case staticmethod() | classmethod():
                return [value.__func__]
            case property():
                return [value.fget, value.fset]
            case CodeType():
                steps = [(step.opname, step.argval) for step in dis.get_instructions(value)]
                # A class's body stores its line number, which any edit above it changes.
                line = ("STORE_NAME", "__firstlineno__")
                return [step for step, then in pairwise([*steps, None]) if then != line]
            case FunctionType() | type():
                return self._definition(value)
        kind, fields = type(value), getattr(value, "__dict__", {})
        self.add_module(kind.__module__)
        own = not _in_module(kind) or f"the module {kind.__module__}" in self.digests
        if own or isinstance(value, Namespace | SimpleNamespace):
            return [kind, fields]
        # A library's object, such as a logger, may lead to the state of the whole process.
        public = {name: field for name, field in fields.items() if not name.startswith("_")}
        wrapped = [field for field in fields.values() if isinstance(field, FunctionType)]
        return [kind, wrapped, {name: field for name, field in public.items() if _is_data(field)}]

    def _definition(self, value: FunctionType | type) -> list[Any]:
        if _in_module(value):
            self.add_module(value.__module__)
            if "<locals>" not in value.__qualname__:
                return [value.__module__, value.__qualname__]
        if isinstance(value, type):
            return [value.__bases__, _members(vars(value))]
        used = []
        for instruction in _instructions(value.__code__):
            if instruction.opname == "IMPORT_NAME":
                self.add_module(instruction.argval)
            elif instruction.opname == "LOAD_GLOBAL" and not _in_module(value):
                used.append(value.__globals__.get(instruction.argval))
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # not yet assigned
                used.append(cell.cell_contents)
        return [value.__code__, value.__defaults__, value.__kwdefaults__, used]


def _is_data(value: Any) -> bool:
    is_array = hasattr(type(value), "__array__") and getattr(value, "dtype", None) != np.object_
    return is_array or isinstance(value, PLAIN)


def _in_module(value: Any) -> bool:
    """As against a script or a notebook, where much else changes that the runs do not use."""
    return value.__module__ != "__main__" and value.__module__ in sys.modules


def _members(members: Mapping[str, Any]) -> dict[str, Any]:
    """Without what Python adds, such as line numbers and caches."""
    return {
        name: value
        for name, value in members.items()
        if not name.startswith("__") or (callable(value) and not name.startswith("__annotate"))
    }


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
