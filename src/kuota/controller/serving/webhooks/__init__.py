"""What the API server asks kuota before it stores an object."""
