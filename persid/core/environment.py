"""Environment variables that must be set before third-party libraries are imported."""

import os

# About 0.1 ms: enough to bridge consecutive operators, and a hundredth of GNU OpenMP's default.
_SPIN_COUNT = "3000"

_OPT_OUT_VARIABLES = {
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",  # hf_xet and transformers read this variable too.
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "WANDB_ERROR_REPORTING": "false",
}


def limit_thread_spinning() -> None:
    """Make torch's idle OpenMP threads sleep after a short spin, unless the user sets a policy.

    On a busy machine, a spinning thread occupies the core that the thread it waits for needs.
    OpenMP reads the variables when it is loaded, so this function must run before torch's import.
    """
    if not os.environ.keys() & {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"}:
        os.environ.update(OMP_WAIT_POLICY="PASSIVE", GOMP_SPINCOUNT=_SPIN_COUNT)


def disable_telemetry() -> None:
    """Set the opt-out environment variables for this process and its children.

    The libraries read these variables on import, so this function must run before them.
    """
    os.environ.update(_OPT_OUT_VARIABLES)
