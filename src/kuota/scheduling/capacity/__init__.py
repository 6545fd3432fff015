"""What there is to give out, and whether a request fits in it."""
