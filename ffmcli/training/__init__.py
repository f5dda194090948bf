"""From data to a model: fitting, stopping, cross-validation and tuning."""
