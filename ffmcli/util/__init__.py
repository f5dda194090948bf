"""Small tools that know nothing of models: arrays, errors, threads, memory and listeners."""
