"""What a file says about itself, without running it. Bytes in, records out."""
