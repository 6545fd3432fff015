"""The status of queues, and the default LocalQueues."""
