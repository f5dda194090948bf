"""A model and its terms, settings, tasks, metrics, and the tables that training keeps it in."""
