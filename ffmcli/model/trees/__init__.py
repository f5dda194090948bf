"""The parts of the term that --boost adds: a row's columns, their statistics, and the trees."""
