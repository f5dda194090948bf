"""Predicting, measuring, and writing predictions."""
