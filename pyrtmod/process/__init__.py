"""Staying sound among threads, forks, signals and the collector."""
