"""What kuota adds to Kueue's scheduling. Each policy is one file."""
