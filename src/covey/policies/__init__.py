"""How agents choose actions, in training and once deployed."""
