"""The figures in docs/, one module a topic."""
