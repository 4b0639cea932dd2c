"""Actor-critic from replay: MADDPG, MATD3, ISAC and MASAC."""
