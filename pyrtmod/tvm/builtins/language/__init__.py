"""What language models ask of their runtime."""
