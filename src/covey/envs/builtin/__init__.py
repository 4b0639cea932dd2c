"""The compiled tasks that come with Covey, a folder for each family.

A family's `options` module imports no JAX. It has `EXAMPLES`, the ids to list, and
`options(task_id, env_args)`, which returns checked, hashable options or raises a SettingsError.
Its `env` module has `make(options)`, which builds the environment.
"""
