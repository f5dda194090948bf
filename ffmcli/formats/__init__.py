"""Text, tables, our model file and libffm's."""
