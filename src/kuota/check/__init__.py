"""`kuota check`: what the API server would refuse, and what would go wrong later."""
