"""How a table's cells become features. Nothing here needs Arrow."""
