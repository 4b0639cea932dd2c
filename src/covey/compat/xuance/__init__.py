"""XuanCe's workflow. Its class names and backend keys are known only here."""
