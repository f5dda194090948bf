"""Top-K lists: events, their solver, lists and their metrics, and neighbours."""
