"""The Brno CNN in Keras.

Usage: keras_cnn.py CORPUS EPOCHS
"""

import sys

import keras
import numpy as np
from common import list_labeled_files, load_images, print_metrics
from keras import layers

keras.utils.set_random_seed(0)
(train_paths, labels), (dev_paths, dev_labels) = (
    list_labeled_files(f"{sys.argv[1]}/{split}", ".png") for split in ("train", "dev")
)
names, class_indices = np.unique(labels, return_inverse=True)
train_images, probes = (
    load_images(paths).astype("float32") / 255 for paths in (train_paths, dev_paths)
)
augmentation = keras.Sequential(
    [
        layers.RandomRotation(15 / 360, fill_mode="nearest"),
        layers.RandomTranslation(0.1, 0.1, fill_mode="nearest"),
        layers.RandomShear(0.1, fill_mode="nearest"),
        layers.RandomZoom(0.1, fill_mode="nearest"),
        layers.RandomFlip("horizontal"),
        layers.RandomBrightness(0.2, value_range=(0, 1)),
    ]
)
train_images = np.concatenate(
    [train_images, *(augmentation(train_images, training=True) for _ in range(20))]
)

model = keras.Sequential([keras.Input(train_images.shape[1:])])
for filters in (32, 64, 128):
    model.add(layers.Conv2D(filters, 3, padding="same", activation="relu"))
    for layer in (layers.BatchNormalization(), layers.MaxPooling2D(), layers.Dropout(0.25)):
        model.add(layer)
for layer in (layers.Flatten(), layers.Dense(256, "relu"), layers.BatchNormalization()):
    model.add(layer)
model.add(layers.Dropout(0.5))
model.add(layers.Dense(len(names), "softmax"))
model.compile(keras.optimizers.Adam(1e-4), "sparse_categorical_crossentropy")
model.fit(
    train_images, np.tile(class_indices, 21), batch_size=32, epochs=int(sys.argv[2]), verbose=0
)
print_metrics(
    accuracy=np.mean(names[model.predict(probes, verbose=0).argmax(axis=1)] == dev_labels)
)
