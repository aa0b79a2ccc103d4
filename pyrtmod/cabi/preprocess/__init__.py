"""The C preprocessor: files in, lines of tokens out."""
