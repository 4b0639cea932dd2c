"""Logs of episodes, as Parquet or CSV tables with a row for each agent and step."""
