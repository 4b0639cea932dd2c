"""What a user's own parts have in common, and the three that a network is made of."""

import dataclasses
import inspect
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from covey.config.fields import SettingGroup
from covey.core.errors import CoveyError, SettingsError
from covey.core.spec import TeamSpec
from covey.core.trajectories import Array


class Part(eqx.Module):
    """An Equinox module whose float arrays are trained."""

    role: ClassVar[str]
    Settings: ClassVar[type[SettingGroup]] = SettingGroup
    """Its own settings, which join those of the run."""
    frozen: ClassVar[tuple[str, ...]] = ()
    """The fields that are meant to keep their first values."""


class Encoder(Part):
    """Turns one agent's observation into features, in the policy and in critics alike."""

    role = "encoder"

    @abstractmethod
    def __init__(self, team: TeamSpec, settings: Any, key: Array) -> None:
        """Create the weights from the JAX `key`. `settings` holds this class's own."""

    @abstractmethod
    def __call__(self, vector: Array, image: Array | None) -> Array:
        """A scaled [team.vector_size] vector and [*team.image_shape] image give [feature]."""


class Memory(Part):
    """Carries a vector from one step of an agent to its next. An episode starts with zeros."""

    role = "memory"

    @abstractmethod
    def __init__(self, inputs: int, size: int, settings: Any, key: Array) -> None:
        """`size` is `recurrent_hidden_size`."""

    @abstractmethod
    def __call__(self, features: Array, memory: Array) -> Array:
        """[inputs] features and the [size] memory give the next memory, which the head reads."""


class Head(Part):
    """Turns a policy's features into logits, means or action values."""

    role = "head"

    @abstractmethod
    def __init__(self, inputs: int, outputs: int, settings: Any, key: Array) -> None:
        """Create the weights from the JAX `key`. `settings` holds this class's own."""

    @abstractmethod
    def __call__(self, features: Array) -> Array:
        """[inputs] to [outputs]."""


class PartWeights(eqx.Module):
    """A user's module as a tree of arrays alone, with its functions and numbers set aside."""

    arrays: Any
    rest: tuple = eqx.field(static=True)

    @classmethod
    def create(cls, kind: Any, rng: np.random.Generator, *arguments: Any) -> Self:
        with blaming(kind):
            module = kind(*arguments, jax.random.key(int(rng.integers(2**31))))
        refuse_hidden_weights(kind.__qualname__, module)
        arrays, rest = eqx.partition(module, eqx.is_array)
        for path, leaf in jax.tree.leaves_with_path(arrays):
            if not eqx.is_inexact_array(leaf):
                raise SettingsError(
                    f"{kind.__qualname__}{jax.tree_util.keystr(path)} is an array of {leaf.dtype}, "
                    "which cannot be trained; keep it as a tuple, or make it where it is used"
                )
        leaves, structure = jax.tree.flatten(rest)
        return cls(jax.tree.map(np.float32, arrays), (tuple(leaves), structure))

    @property
    def module(self) -> Any:
        arrays = jax.tree.map(jnp.asarray, self.arrays)
        return eqx.combine(arrays, self.rest[1].unflatten(self.rest[0]))


def _is_frozen(module: Any, path: tuple) -> bool:
    return path[0].name in getattr(module, "frozen", ())


def without_frozen(tree: Any) -> Any:
    """`tree`, with zeros for the `frozen` fields of each part in it."""

    def cleared(node: Any) -> Any:
        return jax.tree.map_with_path(
            lambda path, x: jnp.zeros_like(x) if path and _is_frozen(node, path) else x, node
        )

    return jax.tree.map(cleared, tree, is_leaf=lambda node: isinstance(node, Part))


@contextmanager
def blaming(kind: Any) -> Iterator[None]:
    """Report what a user's code raises under its name, with the line that raised it."""
    try:
        yield
    except CoveyError:
        raise
    except Exception as error:
        file, trace, place = inspect.getmodule(kind), error.__traceback__, ""
        while trace:
            if trace.tb_frame.f_globals is getattr(file, "__dict__", None):
                place = f" at line {trace.tb_lineno} of {trace.tb_frame.f_code.co_filename}"
            trace = trace.tb_next
        name = getattr(kind, "__qualname__", type(kind).__qualname__)
        raise SettingsError(f"{name} raised {type(error).__name__}{place}: {error}") from error


def refuse_hidden_weights(name: str, code: Any) -> None:
    """Refuse weights that a function or module holds where no optimiser would find them."""
    held: dict[str, Any] = {}
    outside: dict[Any, Any]
    if isinstance(code, Part):
        static = [f.name for f in dataclasses.fields(code) if f.metadata.get("static")]
        held = {field: getattr(code, field) for field in static}
        functions = [f for f in vars(type(code)).values() if inspect.isfunction(f)]
        outside = {key: value for key, value in vars(type(code)).items() if key[0] != "_"}
    else:
        functions = [code] if inspect.isfunction(code) else []
        outside = {"itself": code, "its object": getattr(code, "__self__", None)}
        outside |= dict(enumerate(getattr(code, "args", ()))) | getattr(code, "keywords", {})
    for function in functions:
        found = inspect.getclosurevars(function)
        outside |= {**found.globals, **found.nonlocals}
    # A plain array there is a constant, such as a mask. A module is surely meant to learn.
    held |= {key: value for key, value in outside.items() if isinstance(value, eqx.Module)}
    for key, value in held.items():
        if any(map(eqx.is_inexact_array, jax.tree.leaves(value))):
            raise SettingsError(
                f"{name} uses weights ({key}) that would never be trained. Only the array fields "
                "of an Encoder, Memory, Head, Mixer, IntrinsicReward or Loss are"
            )


def require_shape(kind: Any, function: Callable[[], Any], shape: tuple, meaning: str) -> tuple:
    """The shape of what `function` returns, which must match `shape` wherever that is not None."""
    with blaming(kind):
        result = jax.eval_shape(function)
    got: Any = getattr(result, "shape", None)
    sizes_fit = got is not None and len(got) == len(shape)
    if not sizes_fit or any(
        want not in (None, size) for want, size in zip(shape, got, strict=True)
    ):
        name = getattr(kind, "__qualname__", type(kind).__qualname__)
        what = f"a {type(result).__name__}" if got is None else f"shape {list(got)}"
        raise SettingsError(f"{name} must return {meaning}, but returned {what}")
    return tuple(got)


def require_trained(weights: Any, output: Callable[[Any], Array]) -> None:
    """Refuse a module, or `PartWeights`, with an array that no gradient of `output` reaches."""
    rng = np.random.default_rng(0)
    # Away from the first values, since a layer of zeros hides the gradient of those before it.
    shaken = jax.tree.map(lambda x: x + 0.1 * rng.standard_normal(x.shape, np.float32), weights)
    gradients = jax.jit(jax.grad(lambda each: jnp.sin(output(each) + 1).sum()))(shaken)
    module = gradients.arrays if isinstance(gradients, PartWeights) else gradients
    for path, gradient in jax.tree.leaves_with_path(module):
        if gradient.size and not np.any(gradient) and not _is_frozen(module, path):
            raise SettingsError(
                f"{type(module).__qualname__}{jax.tree_util.keystr(path)} would never be trained, "
                f'as no gradient reaches it. If that is meant, set frozen = ("{path[0].name}",)'
            )


def example_rows(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)
