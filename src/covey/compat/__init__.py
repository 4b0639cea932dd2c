"""Other libraries' workflows, translated at the edge."""
