"""Generates, builds and interprets the GPU kernels of torch.compile on a machine that has no GPU.

It replaces private parts of torch, so it runs apart from the tests, in scripts/build_kernels.py.
"""
