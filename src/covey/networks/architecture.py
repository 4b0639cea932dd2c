"""The shape of a network, which is stored with a policy."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from covey.config.plugins import load_plugin, own_parts
from covey.config.settings import Settings

ROLES = ("encoder", "memory", "head")


@dataclass(frozen=True)
class OwnPart:
    """A user's class, by name, and the values of its settings as JSON."""

    role: Literal["encoder", "memory", "head"]
    name: str
    settings: str

    def load(self) -> tuple[Any, Any]:
        kind = load_plugin(self.role, self.name)
        return kind, kind.Settings.model_validate_json(self.settings)


@dataclass(frozen=True)
class Architecture:
    """An encoder with dense layers, a memory and a head. Feed-forward is a memory of size 0."""

    layers: tuple[int, ...]
    memory_size: int
    head_layers: tuple[int, ...]
    activation: str
    layer_norm: bool
    square_patches: bool = True
    """Whether an image's longer side sets the first stride of both, or each side its own."""
    own_parts: tuple[OwnPart, ...] = ()

    @classmethod
    def of(cls, settings: Settings) -> Self:
        named = {role: getattr(settings, role) for role in ROLES if settings.applies(role)}
        parts = []
        for role, kind in own_parts(named).items():
            own = {name: getattr(settings, name) for name in kind.Settings.model_fields}
            values = kind.Settings(**own).model_dump_json()
            parts.append(OwnPart(role, named[role], values))  # type: ignore[arg-type]
        return cls(
            layers=settings.representation_hidden_size,
            memory_size=settings.recurrent_hidden_size if settings.use_rnn else 0,
            head_layers=settings.head_sizes,
            activation=settings.activation,
            layer_norm=settings.use_layer_norm,
            own_parts=tuple(parts),
        )

    def own(self, role: str) -> OwnPart | None:
        return next((part for part in self.own_parts if part.role == role), None)

    def for_critic(self, head_layers: tuple[int, ...]) -> Self:
        """A critic has the policy's kinds of encoder and memory, and always a dense head."""
        parts = tuple(part for part in self.own_parts if part.role != "head")
        return replace(self, head_layers=head_layers, own_parts=parts)
