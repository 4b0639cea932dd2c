"""Step many copies of an environment together: compiled, in this process, or in workers."""
