# One CUDA GPU, or Apple's MPS.
accelerator: gpu
devices: 1
