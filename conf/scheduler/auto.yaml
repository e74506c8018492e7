# Each network uses the scheduler that its model config sets.
{}
