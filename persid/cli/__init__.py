"""The command-line interface: argument parsing, output checks and result formatting."""
