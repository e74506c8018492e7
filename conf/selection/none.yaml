# The model keeps all its features.
{}
