"""From what was typed to one immutable value. This is the only package that knows Hydra.

value.py       Settings, the value that the rest of the program reads
command.py     parses the arguments
configs.py     reads and merges the YAML files
resolving.py   lays fitted, stored and typed values over them
checking.py    compares values with the annotations of the parts that take them
parts.py       builds those parts
hints.py       answers --help, and says what a mistyped argument should have been
sweeps.py      hands the jobs of a sweep to a launcher
"""
