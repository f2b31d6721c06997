"""Other ways to use a conversion: `torch.compile`, torch2trt's interface, and the self-test."""
