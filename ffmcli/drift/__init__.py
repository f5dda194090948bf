"""Describes the fields of training rows, and names those that have changed in later ones."""
