# Distributed data parallel training on GPUs, or in CPU processes if there is no GPU.
accelerator: auto
strategy: ddp
devices: 2  # Per node.
num_nodes: 1  # For more, start the command with torchrun or srun.
