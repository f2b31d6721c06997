"""What the `torch.compile` backend needs to know of Dynamo's graphs."""
