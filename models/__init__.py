"""The numerical models. They take and return arrays, and do no I/O."""
