"""The queries and actions behind the operator commands. They communicate with workers only through Kafka."""
