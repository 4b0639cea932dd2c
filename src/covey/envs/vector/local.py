"""The copies of an environment that one process runs, one after the other."""

import contextlib
import random
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np

from covey.core.encoding import decode_action
from covey.core.errors import TaskError
from covey.core.spaces import Discrete
from covey.envs.adapters.base import Adapter
from covey.envs.adapters.dispatch import adapter_for
from covey.envs.guard import EXTRA_BUILD_SECONDS, Guard
from covey.envs.vector.buffer import BufferWriter, fields
from covey.envs.vector.config import NOT_FLAGGED, STILL_LISTED, VectorConfig

_numpy: Any = np.random  # its stubs lack the two functions used here


class GlobalGenerators:
    """A state of `random` and `numpy.random` that takes its turn at being the global one."""

    def __init__(self, seed: int | None = None) -> None:
        if seed is None:
            self.python, self.numpy = random.getstate(), _numpy.get_bit_generator()
        else:
            self.python, self.numpy = random.Random(seed).getstate(), np.random.MT19937(seed)
        self.next_draw: int | None = None

    def install(self) -> None:
        random.setstate(self.python)
        _numpy.set_bit_generator(self.numpy)

    def keep(self) -> None:
        # Reading the state is slow, and one draw shows whether it has moved.
        if random.getrandbits(64) != self.next_draw:
            self.python, self.next_draw = random.getstate(), random.getrandbits(64)


@contextlib.contextmanager
def callers_generators_kept() -> Iterator[None]:
    callers = GlobalGenerators()
    try:
        yield
    finally:
        callers.install()


class EnvCopy:
    """One environment on the timeline of `covey.envs.base`."""

    def __init__(self, config: VectorConfig, row: dict[str, np.ndarray], render: bool) -> None:
        self.config, self.row, self.render = config, row, render
        self.adapter: Adapter | None = None
        spaces = [agent.action_space for agent in config.spec.agents]
        self.plain_actions = all(isinstance(s, Discrete) and s.start == 0 for s in spaces)
        self.generators = GlobalGenerators()

    def build(self, seed: int) -> None:
        self.row["episode"][...], self.row["step"][...] = 1, 0
        if self.config.rebuilds:
            self.close()
        if self.adapter is None:
            self.adapter = adapter_for(self.config.factory(seed, self.render))
            if tuple(map(str, self.adapter.agents)) != self.config.spec.names:
                raise TaskError(f"its agents {self.adapter.agents} differ from the first copy's")
            self.writer = BufferWriter(self.config, self.adapter, self.row)

    def start(self, seed: int) -> None:
        # Every episode gets a seed, since many environments reseed themselves from None.
        self.later_seeds = random.Random(f"episodes {seed}")
        self.episode = 0
        self._reset(seed)

    def _reset(self, seed: int) -> None:
        row, adapter = self.row, self.writer.adapter
        self.episode, self.steps, self.ended = self.episode + 1, 0, False
        row["episode"][...] = self.episode
        for name in ("step", "rewards", "info", "terminated", "truncated"):
            row[name][...] = 0
        observations, info = adapter.reset(seed)
        self.alive = self._known(adapter.present(observations))
        if not self.alive and adapter.agents_leave:
            raise TaskError("no agent is alive; reset() must fill `agents`")
        self.writer.observations(observations, info, self.alive, ended=False)

    def _known(self, agents: Collection[Any]) -> set[Any]:
        known = set(agents)
        if not known <= self.writer.index_of.keys():
            stranger = known.difference(self.writer.index_of).pop()
            raise TaskError(f"agent {stranger!r} is not among the possible agents")
        return known

    def _actions(self) -> dict[Any, Any]:
        row, adapter, spec = self.row, self.writer.adapter, self.config.spec
        actions = row["actions"]
        everyone = len(self.alive) == spec.n_agents
        if not everyone and not adapter.agents_leave:  # it expects something from the dead too
            actions[~row["alive"]] = 0
        if self.plain_actions:
            values = actions.tolist()
        else:
            values = [decode_action(spec, index, action) for index, action in enumerate(actions)]
        pairs = zip(adapter.agents, values, strict=True)
        if everyone or not adapter.agents_leave:
            return dict(pairs)
        return {agent: action for agent, action in pairs if agent in self.alive}

    def advance(self) -> None:
        if self.ended:
            return self._reset(self.later_seeds.getrandbits(31))
        row, writer, adapter = self.row, self.writer, self.writer.adapter
        row["step"][...] = self.steps = self.steps + 1
        observations, rewards, terminated, truncated, info = adapter.step(self._actions())
        terminated = adapter.flagged(terminated, "terminated flags")
        truncated = adapter.flagged(truncated, "truncated flags")
        alive = self._known(adapter.present(observations))
        if adapter.agents_leave:
            if terminated or truncated:
                alive = self._staying(alive, terminated, truncated)
            self.ended = not alive
        elif terminated or truncated:
            self.ended = {*terminated, *truncated}.issuperset(adapter.agents)
        if self.ended:
            acting = self.alive if adapter.agents_leave else set(adapter.agents)
            cut_off = acting.intersection(truncated).difference(terminated)
            if not cut_off and acting.isdisjoint(terminated):
                row["unclear_ends"][NOT_FLAGGED] = True
            row["truncated" if cut_off else "terminated"][...] = True
            alive = cut_off if adapter.agents_leave else alive & cut_off
            if not self.config.has_alive:
                alive = acting
        self.alive = alive
        writer.rewards(rewards)
        writer.observations(observations, info, alive, self.ended)
        if self.config.info_keys or self.config.reports_all_info:
            writer.info(info)

    def _staying(
        self, listed: set[Any], terminated: Collection[Any], truncated: Collection[Any]
    ) -> set[Any]:
        adapter, staying = self.writer.adapter, listed.difference(terminated, truncated)
        by_one_flag = terminated is adapter.agents or truncated is adapter.agents
        if staying == listed or by_one_flag or not hasattr(adapter.env, "agents"):
            return staying
        if staying:
            agent = min(listed - staying, key=str)
            flag = "terminated" if agent in terminated else "truncated"
            raise TaskError(
                f"agent {agent!r} is {flag}, but is still in `agents`; take it out of `agents`, "
                "or leave its flag false while it plays on"
            )
        self.row["unclear_ends"][STILL_LISTED] = True
        return staying

    def close(self) -> None:
        adapter, self.adapter = self.adapter, None
        if adapter:
            adapter.close()


class LocalEnvs:
    """Runs the environments `indices`, whose inputs and results are those rows of `buffer`."""

    def __init__(
        self, config: VectorConfig, buffer: np.ndarray, indices: range, render: bool
    ) -> None:
        self.config, self.current = config, indices[0]
        self.copies = {index: EnvCopy(config, fields(buffer, index), render) for index in indices}
        self.guard = Guard(config.timeout, lambda: config.place(self.current, buffer[self.current]))

    def reset(self, seeds: Sequence[int]) -> None:
        self._seed_generators(seeds)
        self._each(lambda copy: copy.build(seeds[self.current]), EXTRA_BUILD_SECONDS)
        if not self.config.rebuilds:  # the same draws, whether or not a copy was just built
            self._seed_generators(seeds)
        self._each(lambda copy: copy.start(seeds[self.current]))

    def _seed_generators(self, seeds: Sequence[int]) -> None:
        if self.config.seeds_globals:
            for index, copy in self.copies.items():
                copy.generators = GlobalGenerators(seeds[index])

    def step(self) -> None:
        self._each(EnvCopy.advance)

    def _each(self, work: Callable[[EnvCopy], None], extra_seconds: float = 0.0) -> None:
        seeded = self.config.seeds_globals
        with callers_generators_kept() if seeded else contextlib.nullcontext(), self.guard:
            for index, copy in self.copies.items():
                self.current, clock = index, copy.row["busy_since"]
                clock[...] = self.guard.restart(extra_seconds)
                if seeded:
                    copy.generators.install()
                work(copy)
                if seeded:
                    copy.generators.keep()
                clock[...] = 0

    def render(self) -> np.ndarray:
        self.current = min(self.copies)
        with callers_generators_kept(), self.guard:
            GlobalGenerators(0).install()  # drawing must not change an episode
            try:
                picture = np.asarray(self.copies[self.current].writer.adapter.render())
            except NotImplementedError:
                raise TaskError("it has no render method, so it cannot be drawn") from None
            if picture.ndim != 3 or picture.shape[2] not in (3, 4):
                raise TaskError("render() gave no [height, width, 3] picture in mode rgb_array")
        if picture.dtype.kind == "f" and picture.max() <= 1:
            picture = np.rint(picture * 255)
        return picture[..., :3].astype(np.uint8)

    def close(self) -> None:
        for copy in self.copies.values():
            # A failure to close must not hide the error that led here, or cost a finished run.
            with contextlib.suppress(TaskError), Guard(min(self.config.timeout, 5), str):
                copy.close()
