"""The Brno SVM in scikit-learn.

Usage: linear_svc.py CORPUS
"""

import sys

from common import list_labeled_files, load_images, print_metrics
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

(train_paths, labels), (dev_paths, dev_labels) = (
    list_labeled_files(f"{sys.argv[1]}/{split}", ".png") for split in ("train", "dev")
)
train_images, probes = (
    load_images(paths).reshape(len(paths), -1) for paths in (train_paths, dev_paths)
)
svm = make_pipeline(StandardScaler(), LinearSVC(C=0.01, loss="hinge", tol=0.01, max_iter=1500))
svm.fit(train_images, labels)
print_metrics(accuracy=svm.score(probes, dev_labels))
