"""Start a run from a teacher: a scripted team or a log."""
