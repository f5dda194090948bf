"""The epoch loop, early stopping, metrics and tuning; scoring; explaining."""
