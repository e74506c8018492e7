"""A custom scikit-learn estimator for faces."""

from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline

from persid.models.own_estimator import trusted


@trusted("equal_contrast")
class EqualContrast(TransformerMixin, BaseEstimator):
    def fit(self, pixels, labels=None):
        return self

    def transform(self, pixels):
        centered_pixels = pixels - pixels.mean(1, keepdims=True)
        return centered_pixels / (centered_pixels.std(1, keepdims=True) + 0.01)


def fisherfaces(variance=0.95):
    discriminant = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.1)
    return make_pipeline(EqualContrast(), PCA(variance), discriminant)
