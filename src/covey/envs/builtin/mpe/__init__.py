"""Particles on a plane: the cooperative tasks of `mpe2`, compiled."""
