"""Tests of a command whose dependencies the light install omits."""

import subprocess
import sys


def test_main_reports_missing_module_without_traceback():
    code = (
        "import sys; sys.modules['omegaconf'] = None;"
        "from persid.cli.main import main; sys.exit(main(['train']))"
    )
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert process.returncode == 2
    assert process.stderr.startswith("error: this command requires the module omegaconf")
