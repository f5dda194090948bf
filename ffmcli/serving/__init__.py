"""Scores a row at a time. A table model needs no Arrow for it."""
