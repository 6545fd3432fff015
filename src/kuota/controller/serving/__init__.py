"""What the controller listens for: webhooks, probes and the aggregated API."""
