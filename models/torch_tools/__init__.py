"""Tensor operations and thread pools that the torch models share."""
