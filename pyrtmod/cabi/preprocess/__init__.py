"""The C preprocessor. Import its files one by one: a plain `declare` needs only the lexer."""
