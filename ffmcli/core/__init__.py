"""Rows, vocabulary, model, options and worker threads."""
