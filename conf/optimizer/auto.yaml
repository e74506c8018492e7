# Each network uses the optimizer that its model config sets.
{}
