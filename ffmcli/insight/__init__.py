"""What a model has learned: explanations, recommendations and neighbours."""
