"""Argument parsing and printing. Each command imports its work late, so that `--help` loads none of it."""
