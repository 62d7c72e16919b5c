"""How much a caller may send, how often, and how much it may hold open."""
