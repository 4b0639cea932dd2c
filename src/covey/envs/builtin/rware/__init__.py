"""The robot warehouse, by the rules of `rware` 2.0.0."""
