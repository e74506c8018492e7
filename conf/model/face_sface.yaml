# The pretrained SFace encoder with a cosine gallery.
_target_: persid.models.pretrained.FaceSFace
ridge: 1.0  # Regularization. A lower value removes more of what other people share from each template.
# The impostor prior: cosines between different people who were photographed in similar conditions.
alike: 0.17  # Their mean.
spread: 0.1  # Their standard deviation.
