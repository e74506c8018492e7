"""The submission format of the SUR course at Brno University of Technology."""

from collections.abc import Mapping, Sequence

import numpy as np

from persid.core.names import replace_whitespace

_MISSING_SCORE_GAP = 100.0  # In nats below the lowest score, for a person who has no score.


def format_sur_line(
    sample: str, scores: Mapping[str, float], people: Sequence[str], target: str | None
) -> str:
    """Return the closed-set submission line of `sample`.

    With a `target` person, the line has their score and the decision. Otherwise it has the top
    class and a log-probability for each of `people`, whose natural order is the classes' order.
    """
    stem = replace_whitespace(sample.rpartition("/")[2])
    if target is not None:
        score = scores.get(target, 0.0)
        return f"{stem} {score:.6f} {int(score > 0)}"
    missing_score = min(scores.values(), default=0.0) - _MISSING_SCORE_GAP
    log_probabilities = np.array([scores.get(person, missing_score) for person in people])
    log_probabilities -= np.logaddexp.reduce(log_probabilities)
    top_class = replace_whitespace(people[int(log_probabilities.argmax())])
    return " ".join(
        [stem, top_class, *(f"{log_probability:.6f}" for log_probability in log_probabilities)]
    )
