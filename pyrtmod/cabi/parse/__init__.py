"""From C text to types."""
