# Each model uses the augmentation in its own config file.
{}
