"""What needs no PyTorch: the exceptions, the logs, and where the shared libraries are."""
