"""Takes scores apart into the effects of features, fields and pairs."""
