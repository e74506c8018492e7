"""Migration of the manifests of released formats to the current format.

Changes that need the arrays are made after deserialization, in `format_1` and `format_2`.
"""

from typing import Any

_FORMAT_1_CALIBRATION_TYPES = ("fused", "calibration", "tail")

RENAMED_FIELDS: dict[str, dict[str, str]] = {
    "adapted_gmms": {"space": "normalizer"},
    "aligned_face_encoder": {"size": "image_size"},
    "aligner": {"face": "mean_face"},
    "cohort": {
        "amount": "median_segment_count",
        "deviations": "excess_per_std",
        "score": "baseline_score",
        "trained_on": "training_person_count",
        "trebles": "high_band_ratios_db",
    },
    "cohort_person": {
        "amount": "segment_count",
        "score": "pseudo_impostor_score",
        "trained": "in_training_set",
        "treble": "high_band_ratio_db",
        "vector": "pseudo_impostor_embedding",
        "widening": "quality_std_scale",
    },
    "cosine_gallery": {
        "alike": "impostor_mean",
        "background": "background_people",
        "means": "mean_embeddings",
        "spread": "impostor_std",
        "weights": "total_weights",
    },
    "detectors": {"search": "detect_faces"},
    "embedding_recognizer": {"head": "backend", "rivals": "negative_generator"},
    "estimator_recognizer": {"trust": "trusted_types"},
    "face_network": {"colour": "color", "normalise": "normalize", "size": "image_size"},
    "frame_classifier": {"head": "backend", "rivals": "negative_generator"},
    "fusion": {"veto": "conflict_llr_threshold"},
    "head": {"rank": "max_rank"},
    "kernel_head": {"centre": "center", "span": "max_basis_size", "spread": "total_variance"},
    "made_up": {"most": "max_count"},
    "score_calibration": {
        "drift": "quality_bias_slope",
        "levels": "impostor_statistics",
        "lowest": "min_llr",
        "quality": "reference_quality",
        "spread_slope": "log_std_slope",
        "strangers": "impostor_count",
    },
    "separate_gmms": {"space": "normalizer"},
    "softmax_head": {"gain": "logit_scale", "outputs": "output_weights", "rank": "max_rank"},
    "stranger_scores": {
        "centre": "mean",
        "separation": "d_prime",
        "size": "gallery_size",
        "slope": "mean_slope",
        "spread": "std",
    },
    "supervectors": {"space": "normalizer"},
    "voice_network": {
        "deviation": "feature_std",
        "mean": "feature_mean",
        "normalise": "normalize",
        "piece": "chunk_seconds",
    },
    "voice_pnn": {
        "background": "background_codebook",
        "size": "codebook_size",
        "space": "normalizer",
        "unnamed": "background_people",
        "width": "kernel_width",
    },
    "voice_space": {"inertia": "mean_prior_seconds"},
    "wave_encoder": {"piece": "chunk_seconds"},
}
"""For each type name, the format 3 name of each field that format 2 named differently."""


def migrate_format_1(manifest: dict[str, Any]) -> dict[str, Any]:
    """Add to `manifest` the detectors that all format 1 models used: cascade and energy VAD.

    The calibration types no longer exist. They become dictionaries for `format_1.convert_fusion`.
    """
    metadata = dict(manifest["about"])
    detectors = {"kind": "detectors", "fields": {"search": bool(metadata.pop("detect", True))}}
    model_tree = _convert_calibration_to_dicts(manifest["model"])
    return {**manifest, "about": metadata, "detectors": detectors, "model": model_tree}


def migrate_format_2(manifest: dict[str, Any]) -> dict[str, Any]:
    """Rename the serialized fields of `manifest` according to `RENAMED_FIELDS`."""
    migrated_manifest = manifest | {
        key: _rename_fields(manifest[key]) for key in ("model", "detectors")
    }
    match migrated_manifest["model"]:
        case {"kind": "fusion", "fields": dict(fields)}:
            fields["margins_in_scores"] = True  # This preserves the model's ranking.
    return migrated_manifest


def revert_field_names(tree: Any) -> Any:
    """Return the serialized `tree` with the field names of format 2."""
    format_2_names = {
        type_name: {new_name: old_name for old_name, new_name in names.items()}
        for type_name, names in RENAMED_FIELDS.items()
    }
    return _rename_fields(tree, format_2_names)


def _rename_fields(node: Any, table: dict[str, dict[str, str]] = RENAMED_FIELDS) -> Any:
    match node:
        case {"kind": str(type_name), "fields": dict(fields)}:
            names = table.get(type_name, {})
            renamed_fields = {
                names.get(name, name): _rename_fields(value, table)
                for name, value in fields.items()
            }
            return {"kind": type_name, "fields": renamed_fields}
        case {"dict": dict(items)}:
            return {"dict": {key: _rename_fields(child, table) for key, child in items.items()}}
        case {"tuple": list(items)}:
            return {"tuple": _rename_fields(items, table)}
        case list():
            return [_rename_fields(child, table) for child in node]
    return node


def _convert_calibration_to_dicts(node: Any) -> Any:
    match node:
        case {"kind": type_name, "fields": items} if type_name in _FORMAT_1_CALIBRATION_TYPES:
            return _convert_calibration_to_dicts({"dict": items})
        case {"dict": items}:
            return {
                "dict": {key: _convert_calibration_to_dicts(value) for key, value in items.items()}
            }
    return node
