"""OpenCV's YuNet and SFace, as its tutorial uses them, with a cosine to each person's mean.

    opencv_faces.py WEIGHTS TEMPLATES.npz enroll PEOPLE     # one directory per person
    opencv_faces.py WEIGHTS TEMPLATES.npz predict PHOTOS   # prints the names in each photo

A large photo is downscaled to 640 pixels for the detector, and every face in it is encoded.
"""

import sys
from pathlib import Path

import cv2
import numpy as np
from common import list_labeled_files

weights_directory, templates_path, command, directory = sys.argv[1:]
detector = cv2.FaceDetectorYN.create(
    f"{weights_directory}/face_detection_yunet_2023mar.onnx", "", (0, 0), 0.75
)
encoder = cv2.FaceRecognizerSF.create(
    f"{weights_directory}/face_recognition_sface_2021dec.onnx", ""
)


def embed_faces(path):
    """Return the embedding of each face in the image at `path`, largest face first."""
    image = cv2.imread(str(path))
    zoom = min(1, 640 / max(image.shape))
    resized_image = cv2.resize(image, None, fx=zoom, fy=zoom) if zoom < 1 else image
    detector.setInputSize(resized_image.shape[1::-1])
    faces = detector.detect(resized_image)[1]
    faces = [] if faces is None else sorted(faces / zoom, key=lambda face: -face[2] * face[3])
    embeddings = np.reshape(
        [encoder.feature(encoder.alignCrop(image, face)) for face in faces], (-1, 128)
    )
    return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)


if command == "enroll":
    paths, labels = list_labeled_files(directory, ".jpg")
    names = np.unique(labels)
    sums = np.array(
        [
            sum(embed_faces(path)[:1].sum(0) for path in np.array(paths)[labels == name])
            for name in names
        ]
    )
    np.savez(
        templates_path, names=names, templates=sums / np.linalg.norm(sums, axis=1, keepdims=True)
    )
else:
    gallery = dict(np.load(templates_path))
    for path in sorted(Path(directory).rglob("*.jpg")):
        cosines = embed_faces(path) @ gallery["templates"].T
        print(path, *gallery["names"][cosines.argmax(1)], sep=",")
