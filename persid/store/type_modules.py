"""The module that defines each built-in serializable type.

Loading a model imports only the modules that it needs, because most of them import torch.
"""

_TYPE_NAMES_BY_MODULE = {
    "augment.audio": ("audio_augment",),
    "augment.images": ("image_augment",),
    "backends.cosine": ("cosine_gallery",),
    "backends.embedding_recognizer": ("embedding_recognizer",),
    "backends.frame_classifier": ("frame_classifier",),
    "backends.gallery_recognizer": ("gallery_recognizer",),
    "backends.gmm": ("adapted_gmms", "own_gmm", "separate_gmms"),
    "backends.kernel_svm": ("vectors", "kernel_head"),
    "backends.linear": ("template", "head", "softmax_head"),
    "backends.pnn": ("codebook", "codebook_prior", "voice_pnn"),
    "backends.pseudo_impostors": ("made_up",),
    "backends.sample_table": ("sample_table",),
    "backends.sklearn_estimator": ("estimator_recognizer",),
    "backends.speaker_gallery": ("speaker_gallery",),
    "calibration.cohort": ("cohort_person", "cohort"),
    "calibration.fusion": ("fusion",),
    "calibration.llr": ("stranger_scores", "score_calibration"),
    "detection.cascade": ("cascade",),
    "detection.detectors": ("detectors",),
    "detection.energy_vad": ("energy",),
    "detection.silero_vad": ("silero",),
    "detection.yunet": ("yunet",),
    "encoders.adapters": ("aligned_face_encoder", "wave_encoder"),
    "encoders.campplus": ("campplus",),
    "encoders.face_descriptors": ("pixels", "hog", "fisher", "face_encoder"),
    "encoders.neural": ("face_network", "voice_network"),
    "encoders.sface": ("sface",),
    "encoders.supervectors": ("supervectors", "frame_moments"),
    "features.face_alignment": ("aligner",),
    "features.frame_normalizer": ("voice_space",),
    "features.frontend": ("front_end",),
    "features.gmm": ("mixtures",),
    "features.gradients": ("gradients",),
    "models.architectures": ("region_net", "block_net", "frame_net"),
    "models.backbone_networks": (
        "xvector",
        "ecapa_tdnn",
        "resnet34",
        "campplus_network",
        "mobilefacenet",
        "iresnet",
        "sface_network",
    ),
    "models.frame_windows": ("stacking",),
}

BUILT_IN_TYPE_MODULES = {
    type_name: f"persid.{module_name}"
    for module_name, type_names in _TYPE_NAMES_BY_MODULE.items()
    for type_name in type_names
}
"""The full module name for each type name."""
