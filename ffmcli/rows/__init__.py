"""Rows, their packed form and their store, and the vocabulary that numbers their features."""
