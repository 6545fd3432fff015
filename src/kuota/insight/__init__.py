"""What the queue is doing, and why, as typed answers. It renders what the scheduler knows, and does no I/O."""
