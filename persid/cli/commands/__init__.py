"""The commands, each with its argument declarations beside the function that runs it.

Every module has a `register_commands` function, which `persid.cli.parser` calls. Because the parser
imports all of these modules, they import NumPy and the inference code only inside their functions.
That keeps `persid --help` fast, and no command runs another command's imports.
"""
