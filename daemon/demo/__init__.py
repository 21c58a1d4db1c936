"""The demo: a simulated fleet and tube scan, streamed through a real broker."""
