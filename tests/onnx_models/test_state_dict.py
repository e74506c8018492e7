"""Tests of the torch-free state dict reader."""

import pickle
import zipfile

import pytest
import torch

from persid.onnx_models.state_dict import read_state_dict


def test_read_state_dict_restores_strided_and_scalar_tensors(tmp_path):
    expected = {"a": torch.arange(12.0).view(3, 4).T[1:], "b": torch.tensor(7)}
    torch.save(expected, tmp_path / "state.pt")
    actual = read_state_dict(tmp_path / "state.pt")
    assert {name: tensor.tolist() for name, tensor in actual.items()} == {
        name: tensor.tolist() for name, tensor in expected.items()
    }


def test_read_state_dict_rejects_other_globals(tmp_path):
    with zipfile.ZipFile(tmp_path / "other.pt", "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps(print))
    with pytest.raises(pickle.UnpicklingError, match="print"):
        read_state_dict(tmp_path / "other.pt")
