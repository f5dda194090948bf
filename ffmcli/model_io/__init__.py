"""Our model file, libffm's, and exports."""
