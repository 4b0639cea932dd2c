"""Load, evaluate, film and export what was trained."""
