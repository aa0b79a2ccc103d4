"""OpenCL devices, through the system's loader."""
