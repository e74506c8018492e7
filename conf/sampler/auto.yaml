# The sampler that the model config sets; otherwise random, or balanced under loss=triplet.
{}
