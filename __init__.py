"""Workload automation and managed file transfer on RabbitMQ."""
