"""SMAX: StarCraft-style unit combat against a scripted enemy."""
