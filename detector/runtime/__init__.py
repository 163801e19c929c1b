"""All that is not about detection: devices, ranks, downloads, files, the console and CPU kernels."""
