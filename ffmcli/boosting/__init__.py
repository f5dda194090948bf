"""Training with --boost. docs/boosting.md gives the method and its reasons."""
