"""Corrections to a model's gallery.

An edit is a function from one model snapshot to the next. `Model` keeps its unsaved edits, so that
it can apply them again to a model that another writer has saved in the meantime.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

from persid.backends.gallery_recognizer import GalleryRecognizer
from persid.core.errors import PersidError
from persid.core.interfaces import Recognizer
from persid.core.names import validate_name
from persid.core.sample import Modality
from persid.data.sample_hashes import SAMPLE_HASHES_KEY, SampleHashes, derive_sample_id
from persid.inference.context import InferenceContext
from persid.inference.errors import ConflictError, NotFoundError
from persid.inference.galleries import (
    create_no_samples_error,
    format_sample_id,
    get_galleries,
    replace_galleries,
    require_galleries,
)

GalleryEdit = Callable[[InferenceContext], InferenceContext]


def record_edit(
    context: InferenceContext, recognizer: Recognizer, sample_hashes: SampleHashes, **changes: Any
) -> InferenceContext:
    """Return `context` with the edited `recognizer` and `sample_hashes`, and metadata `changes`."""
    metadata = {**context.metadata, SAMPLE_HASHES_KEY: sample_hashes, "edited": True, **changes}
    return replace(context, recognizer=recognizer, metadata=metadata)


def get_sample_hashes(context: InferenceContext) -> SampleHashes:
    """Return the model's sample hashes by person, background people included."""
    return dict(context.metadata.get(SAMPLE_HASHES_KEY, {}))


def resolve_enrolled_name(context: InferenceContext, name: str) -> str:
    """Return the model's spelling of `name`, who may be a background person."""
    return context.resolve_person_name(name, get_sample_hashes(context))


def remove_person(context: InferenceContext, person: str) -> InferenceContext:
    """Remove `person`, with their templates and sample hashes."""
    recognizer = context.recognizer
    if recognizer.people == (person,) and recognizer.requires_negatives:
        raise PersidError(
            f"{person} is the model's only person; delete the model's directory instead"
        )
    hashes = {
        name: person_hashes
        for name, person_hashes in get_sample_hashes(context).items()
        if name != person
    }
    return record_edit(
        context, recognizer.remove(person), hashes, **_get_target_change(context, person)
    )


def rename_person(context: InferenceContext, person: str, new_name: str) -> InferenceContext:
    """Rename `person` to `new_name`, which must be unused."""
    person, new_name = resolve_enrolled_name(context, person), validate_name(new_name)
    try:
        existing_name = resolve_enrolled_name(context, new_name)
    except NotFoundError:
        return _relabel_person(context, person, new_name)
    if existing_name == person:
        raise PersidError(f"{person} already has that name; specify a different one")
    raise ConflictError(
        f"the model already has a person named {existing_name}; if {person} is the same person, "
        "use `persid merge`",
        existing_name,
    )


def merge_people(context: InferenceContext, person: str, other_person: str) -> InferenceContext:
    """Reassign the samples of `other_person` to `person`."""
    person, other_person = (resolve_enrolled_name(context, name) for name in (person, other_person))
    if person == other_person:
        raise PersidError(f"cannot merge {person} with themselves; specify two different names")
    if get_galleries(context.recognizer).keys() != context.recognizer.inputs:
        raise create_no_samples_error(f"merge {other_person} into {person}")
    return _relabel_person(context, other_person, person)


def remove_samples(
    context: InferenceContext, person: str, sample_ids: Collection[str]
) -> InferenceContext:
    """Remove samples of `person`. Removing the last one removes the person."""
    galleries = require_galleries(context.recognizer, "remove a sample")
    for modality, rows in _find_sample_rows(galleries, person, sample_ids).items():
        galleries[modality] = galleries[modality].remove_samples(rows)
    remaining_ids = {
        sample_id
        for gallery in galleries.values()
        for sample_id in _get_rows_by_id(gallery, person)
    }
    recognizer = replace_galleries(context.recognizer, galleries)
    keeps_all_samples = galleries.keys() == recognizer.inputs
    if keeps_all_samples and not remaining_ids:
        return remove_person(context, person)

    hashes = get_sample_hashes(context)
    hashes_by_id = {
        derive_sample_id(sample_hash): sample_hash for sample_hash in hashes.get(person, ())
    }
    # Hashes without a row belong to a migrated sample, and are kept until it is removed.
    if not (keeps_all_samples and remaining_ids <= hashes_by_id.keys()):
        remaining_ids = hashes_by_id.keys() - set(sample_ids)
    person_hashes = sorted(hashes_by_id[sample_id] for sample_id in remaining_ids)
    return record_edit(context, recognizer, {**hashes, person: person_hashes})


def confirm_samples(
    context: InferenceContext, person: str, sample_ids: Collection[str]
) -> InferenceContext:
    """Exempt samples of `person` from the outlier check, so that they are no longer suspect."""
    galleries = require_galleries(context.recognizer, "confirm a sample")
    for modality, rows in _find_sample_rows(galleries, person, sample_ids).items():
        galleries[modality] = galleries[modality].confirm_samples(rows)
    recognizer = replace_galleries(context.recognizer, galleries)
    return record_edit(context, recognizer, get_sample_hashes(context))


def _find_sample_rows(
    galleries: Mapping[Modality, GalleryRecognizer], person: str, sample_ids: Collection[str]
) -> dict[Modality, list[int]]:
    """Return the rows of `person`'s `sample_ids` in each gallery. Every ID must exist."""
    rows_by_id = {
        modality: _get_rows_by_id(gallery, person) for modality, gallery in galleries.items()
    }
    if missing_ids := set(sample_ids).difference(*rows_by_id.values()):
        raise NotFoundError(
            f"{person} has no sample with the ID {min(missing_ids)!r:.40}; "
            "`persid samples` lists the IDs"
        )
    return {
        modality: [rows[sample_id] for sample_id in sample_ids if sample_id in rows]
        for modality, rows in rows_by_id.items()
    }


def _get_rows_by_id(gallery: GalleryRecognizer, person: str) -> dict[str, int]:
    rows = gallery.samples.slices.get(person, slice(0, 0))
    sample_ids = gallery.samples.sample_ids[rows].tolist()
    return {
        format_sample_id(sample_id): row for row, sample_id in enumerate(sample_ids, rows.start)
    }


def _relabel_person(context: InferenceContext, old_name: str, new_name: str) -> InferenceContext:
    hashes = dict(get_sample_hashes(context))
    hashes[new_name] = sorted({*hashes.pop(old_name, ()), *hashes.get(new_name, ())})
    recognizer = context.recognizer.rename(old_name, new_name)
    return record_edit(
        context, recognizer, hashes, **_get_target_change(context, old_name, new_name)
    )


def _get_target_change(
    context: InferenceContext, old_name: str, new_name: str | None = None
) -> dict[str, Any]:
    """Return the metadata change that is needed if `old_name` is the run's target person."""
    return {"target": new_name} if context.metadata.get("target") == old_name else {}
