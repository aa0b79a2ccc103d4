"""What keeps native code safe among threads, forks, signals and the collector."""
