"""The compiled core, built from src/. It knows no files, printing or threads."""
