"""dlib's face embeddings concatenated with Resemblyzer's voice embeddings.

Usage: dlib_resemblyzer.py CORPUS TEMPLATES.npz enroll|predict
"""

import sys

import dlib
import face_recognition_models as weights
import numpy as np
from common import list_labeled_files, load_images, print_metrics
from resemblyzer import VoiceEncoder, preprocess_wav

corpus, templates_path, command = sys.argv[1:]
landmark_predictor = dlib.shape_predictor(weights.pose_predictor_five_point_model_location())
face_encoder = dlib.face_recognition_model_v1(weights.face_recognition_model_location())
voice_encoder = VoiceEncoder("cpu", verbose=False)


def embed_split(split):
    """Return the concatenated unit embeddings of each sample in `split`, and the labels."""
    paths, labels = list_labeled_files(f"{corpus}/{split}", ".png")
    rows = []
    for path, image in zip(paths, load_images(paths), strict=True):
        box = dlib.rectangle(0, 0, image.shape[1], image.shape[0])
        face = np.array(face_encoder.compute_face_descriptor(image, landmark_predictor(image, box)))
        voice = voice_encoder.embed_utterance(preprocess_wav(path.with_suffix(".flac")))
        rows.append(np.concatenate([face / np.linalg.norm(face), voice]))
    return np.array(rows), labels


train_embeddings, labels = embed_split("train")
if command == "enroll":
    names = np.unique(labels)
    np.savez(
        templates_path,
        names=names,
        templates=[train_embeddings[labels == name].mean(0) for name in names],
    )
else:
    gallery = np.load(templates_path)
    dev_embeddings, dev_labels = embed_split("dev")
    distances = np.linalg.norm(
        np.vstack([train_embeddings, dev_embeddings])[:, None] - gallery["templates"], axis=2
    )
    print_metrics(
        accuracy=np.mean(
            gallery["names"][distances.argmin(axis=1)][len(train_embeddings) :] == dev_labels
        )
    )
