"""dlib's detector and ResNet, as the face_recognition package calls them.

dlib_faces.py TEMPLATES.npz enroll PEOPLE     # one directory per person
dlib_faces.py TEMPLATES.npz predict PHOTOS   # prints the names in each photo
"""

import sys
from pathlib import Path

import dlib
import face_recognition_models as weights
import numpy as np
from common import list_labeled_files

templates_path, command, directory = sys.argv[1:]
detector = dlib.get_frontal_face_detector()
landmarks = dlib.shape_predictor(weights.pose_predictor_five_point_model_location())
encoder = dlib.face_recognition_model_v1(weights.face_recognition_model_location())


def embed_faces(path):
    """Return the embedding of each face in the image at `path`, largest face first."""
    image = dlib.load_rgb_image(str(path))
    boxes = sorted(detector(image, 1), key=lambda box: -box.area())
    embeddings = [encoder.compute_face_descriptor(image, landmarks(image, box)) for box in boxes]
    return np.reshape(embeddings, (-1, 128))


if command == "enroll":
    paths, labels = list_labeled_files(directory, ".jpg")
    faces = [embed_faces(path)[:1] for path in paths]
    np.savez(
        templates_path, names=np.repeat(labels, list(map(len, faces))), templates=np.vstack(faces)
    )
else:
    gallery = dict(np.load(templates_path))
    for path in sorted(Path(directory).rglob("*.jpg")):
        distances = np.linalg.norm(embed_faces(path)[:, None] - gallery["templates"], axis=2)
        print(path, *gallery["names"][distances.argmin(1)], sep=",")
