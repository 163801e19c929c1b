"""Run with --help to see every setting."""

from detector.cli import run

if __name__ == "__main__":
    run("train")
