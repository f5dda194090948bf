"""Files, pipes, libffm text and matrices."""
