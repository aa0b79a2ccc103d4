"""Finding, opening and closing shared libraries, and saying why that failed."""
