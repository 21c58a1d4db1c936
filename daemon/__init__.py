"""All I/O: the command line, files, Kafka, HTTP and the demo."""
