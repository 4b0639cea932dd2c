"""A file for each outside API. Only `compiled` and `jaxmarl` import JAX."""
