"""`kuota dashboard`: a small server on loopback, and the page that it serves."""
