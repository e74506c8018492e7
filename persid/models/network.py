"""The decorator that registers a torch module for training and saving."""

from collections.abc import Callable

from persid.encoders.neural import SavedNetwork
from persid.encoders.registration import register_class


def network[C: type](type_name: str) -> Callable[[C], C]:
    """Register a torch module or a LightningModule as an embedding network.

    Its constructor must take plain values, and its `forward` must map a batch to embeddings.

    Args:
        type_name: The unique name under which a saved model refers to the class.

    Returns:
        A decorator that returns the same class.
    """
    return register_class(type_name, SavedNetwork)
