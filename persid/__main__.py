"""Runs the `persid` command for `python -m persid`."""

from persid.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
