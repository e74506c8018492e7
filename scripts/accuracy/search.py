"""Measure the recall and the false positive rate of `persid search` on LFW.

python scripts/accuracy/search.py CORPORA

Each person's first photo is the example or the enrollment, and all other photos are searched.
"""

import argparse
from pathlib import Path

import persid


def main():
    """Print the rates of searching by example and by name."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path)
    root = parser.parse_args().corpora / "lfw"
    examples = {path.name: min(path.iterdir()) for path in sorted(root.glob("people/*"))}
    files = sorted(set(root.rglob("*.jpg")) - set(examples.values()))
    index, model = persid.embed(files), persid.new()
    for person, example in examples.items():
        model.enroll(person, example, force=True)  # Two sisters match each other.
    queries = {
        "by example": lambda person: model.search(index, like=examples[person]),
        "by name": lambda person: model.search(index, person=person),
    }
    for name, search_person in queries.items():
        hit_count = false_match_count = target_count = 0
        for person in examples:
            listed_paths = {Path(match.files[0]) for match in search_person(person)}
            targets = {file for file in files if file.parent.name == person}
            hit_count += len(listed_paths & targets)
            false_match_count += len(listed_paths - targets)
            target_count += len(targets)
        impostor_count = len(examples) * len(files) - target_count
        print(
            f"{name}: recall {hit_count / target_count:.1%}, other people's photos listed "
            f"{false_match_count / impostor_count:.3%} ({false_match_count} of {impostor_count:,})"
        )


if __name__ == "__main__":
    main()
