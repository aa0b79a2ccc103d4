"""C's types and their layout, as plain data. Nothing here knows ctypes or converts a value."""
