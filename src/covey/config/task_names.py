"""What settings need to know about tasks. `covey.envs.catalogue` has the rest."""

from typing import Any

BUILT_IN_FAMILIES = ("mpe", "lbf", "rware", "smax", "games")
OUTSIDE_FAMILIES = ("pettingzoo", "gymnasium", "jaxmarl", "python")
REGISTRY_ENV: dict[str, Any] = {}
"""Users' own families: a name, and the class or factory that builds its environments."""
CLASS_KEY = "env_class"
"""The task option that says where a registered class is, for processes that lack the entry."""
ENV_TIMEOUT = 60.0
"""The default for the seconds that one reset or step of a Python environment may take."""
