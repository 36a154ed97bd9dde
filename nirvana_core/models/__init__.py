"""The papers' networks, and their training."""
