"""Train a study's runs on worker processes, here or on a Ray cluster."""
