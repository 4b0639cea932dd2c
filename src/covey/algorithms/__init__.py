"""The actor-critic and Q learners, and the parts that plug into them."""
