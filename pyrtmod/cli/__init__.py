"""The pyrtmod command: argument parsing and printing only."""
