"""Learning from a stream: one pass in order, with a vocabulary that grows and is pruned."""
