"""The titles and descriptions under which reports show the metrics."""

from typing import NamedTuple


class MetricLabel(NamedTuple):
    """A metric's title and its one-sentence description."""

    title: str
    description: str


_LABELS = {
    "accuracy": ("Accuracy", "Rank-1 accuracy: the top candidate is correct, at any score."),
    "eer": ("EER", "The rate at which the miss rate equals the false accept rate."),
    "min_dcf": ("minDCF", "The minimum detection cost: miss 10, false accept 1, prior 0.01."),
    "min_dcf_p01": ("minDCF, prior 0.01", "With equal costs, as in the VoxCeleb papers."),
    "min_dcf_p05": ("minDCF, prior 0.05", "With equal costs, as in the VoxSRC challenges."),
    "cllr": ("Cllr", "The log-likelihood-ratio cost. Uninformative scores cost 1."),
    "min_cllr": ("Minimum Cllr", "The Cllr after ideal calibration."),
    "top3_accuracy": ("Top 3", "The true identity is among the top three candidates."),
    "top5_accuracy": ("Top 5", "The true identity is among the top five candidates."),
    "dir_at_1pct": ("DIR at 1%", "The detection and identification rate at an FPIR of 1%."),
    "dir_at_5pct": ("DIR at 5%", "The detection and identification rate at an FPIR of 5%."),
    "stranger_accept_rate": (
        "False identifications (FPIR)",
        "Unknown people who are falsely identified, at the model's threshold.",
    ),
    "known_named_rate": (
        "Identification rate (TPIR)",
        "Enrolled people identified correctly, at the model's threshold.",
    ),
    "claim_miss_rate": ("Miss rate", "Target trials rejected at the threshold of verify."),
    "claim_false_accept_rate": (
        "False accept rate",
        "Non-target trials accepted at the threshold of verify.",
    ),
    "window_accuracy": ("Window accuracy", "The top candidate of each window is correct."),
    "second_accuracy": ("Second accuracy", "The top candidate of each second is correct."),
    "unscored_rate": ("Failure to acquire", "The fraction for which the model gave no score."),
    "failure_to_acquire_rate": (
        "Failure to acquire",
        "Trials with no score, counted as rejections.",
    ),
    "pair_accuracy": (
        "Pair accuracy",
        "Each fold is decided at the threshold that is best on the other folds.",
    ),
    "features_kept": ("Features kept", "The number of features after feature selection."),
}


def get_metric_label(name: str) -> MetricLabel:
    """Return the label of the metric `name`. An unknown metric keeps `name` as its title."""
    if name in _LABELS:
        return MetricLabel(*_LABELS[name])
    if name.startswith("tar_at_"):
        rate_text = name.removeprefix("tar_at_").replace("pct", "%")
        return MetricLabel(
            f"TAR at {rate_text}", f"The true accept rate at a false accept rate of {rate_text}."
        )
    prefix, _, base_name = name.partition("_")
    if prefix in ("val", "p") and base_name in _LABELS:
        title, description = _LABELS[base_name]
        title = title.replace("Accuracy", "accuracy")
        if prefix == "val":
            return MetricLabel(f"Validation {title}", description)
        return MetricLabel(f"p for {title}", "")
    member, _, base_name = name.rpartition("_")
    if base_name in ("accuracy", "eer"):
        return MetricLabel(f"{_LABELS[base_name][0]}, {member} alone", "One member of the fusion.")
    return MetricLabel(name, "")
