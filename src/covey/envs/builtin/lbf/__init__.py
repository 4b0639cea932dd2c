"""Level-based foraging, compiled."""
