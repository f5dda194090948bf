"""The terms whose sum is a model's score. docs/architecture.md says how to add one."""
