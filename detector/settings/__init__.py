"""From what was typed to settings: the only package that knows Hydra.

command.py     parses the arguments
resolving.py   merges the defaults or a stored run's settings with the typed ones
hints.py       answers --help, and says what a mistyped argument should have been
sweeps.py      hands the jobs of a sweep to a launcher
"""
