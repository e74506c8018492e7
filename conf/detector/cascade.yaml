# The LBP cascade of scikit-image. It needs no download, and detects only frontal faces.
_target_: persid.detection.cascade.Cascade
