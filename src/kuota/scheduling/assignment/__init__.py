"""Which flavors a Workload gets, and in which order the heads of the queues are admitted."""
