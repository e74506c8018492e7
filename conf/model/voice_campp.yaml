_target_: persid.models.pretrained.VoiceCamPlusPlus
ridge: 2.0  # The weight of the prior in the T-norm, as a number of people.
# The prior on impostor cosines, for different people with the same recording conditions.
alike: 0.31  # the mean
spread: 0.13  # the standard deviation
