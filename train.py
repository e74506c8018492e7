"""Run an experiment: `python train.py [-m] KEY=VALUE ...`. `--help` lists every option."""

import sys

from persid.launch.main import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:], owns_process=True))
