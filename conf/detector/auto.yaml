# Selects yunet for a model that aligns faces by their landmarks, such as pretrained, and otherwise
# cascade.
{}
