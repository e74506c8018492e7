"""Network training with PyTorch Lightning."""
