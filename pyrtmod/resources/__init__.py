"""Native resources: handles that own one each, and tables that keep them by name."""
