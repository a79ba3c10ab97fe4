"""RabbitMQ: connections, the exchange tree, links, calls and the private node."""
