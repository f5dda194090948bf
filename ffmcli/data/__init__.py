"""Opens a job's data in whatever form it has, and checks its paths and rows."""
