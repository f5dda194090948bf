"""Our model file, with its schema and its migration, and libffm's."""
