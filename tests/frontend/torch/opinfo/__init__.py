"""Runs PyTorch's OpInfo database through `torch.compile`, and compares with eager PyTorch."""
