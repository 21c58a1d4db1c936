"""Handlers, which turn batches of records into events without I/O, and the Faust agents that run them."""
