"""Gives each job a Workload, and starts and stops the job to match it."""
