"""Checked calls into plain C, declared by prototype."""
