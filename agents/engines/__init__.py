"""The engine monitor: from frames to alerts."""
