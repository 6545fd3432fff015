"""MultiKueue: a manager holds the queues, and sends each job to a worker cluster."""
