"""Training a ranking model from events, by alternating least squares."""
