# Each network uses the loss that its model config sets.
{}
