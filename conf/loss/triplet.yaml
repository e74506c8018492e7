# Batch-hard triplet loss on the cosine distance. With it, sampler=auto means balanced.
_target_: persid.training.losses.TripletLoss
_partial_: true
margin: 0.2
