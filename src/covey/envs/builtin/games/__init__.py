"""Small games whose best policies and values are known exactly."""
