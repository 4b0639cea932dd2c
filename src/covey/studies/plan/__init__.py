"""What a study consists of: its grid of runs, their folders, and what makes two runs the same."""
