"""Show the docs' generator the names that `covey` imports only on first use."""

from typing import Any

import griffe

from covey import _HOME


class PublicNames(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        for name, module in _HOME.items():
            pkg.set_member(name, griffe.Alias(name, f"covey.{module}.{name}"))
