"""Q-learning, its mixers and the remedies for stale replay."""
