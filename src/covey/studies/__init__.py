"""Many runs at once: grids, tuning, clusters, statistics and the report. No JAX is imported."""
