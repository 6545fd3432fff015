"""Moving a cluster from Kueue to kuota, and back."""
