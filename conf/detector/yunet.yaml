# A pretrained network that detects faces and five landmarks. It is downloaded on first use.
_target_: persid.detection.yunet.YuNet
