"""What every other part builds on: errors, spaces, the team's spec and trajectories."""
