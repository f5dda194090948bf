"""Searches for the best options."""
