"""The admission checks that kuota serves."""
