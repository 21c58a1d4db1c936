"""Kafka clients, topics, transactions and checkpoints, and the embedded broker."""
