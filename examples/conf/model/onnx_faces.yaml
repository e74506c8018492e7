_target_: persid.models.own_encoder.OwnFaceEncoder
encoder:
  _target_: onnx_faces.OnnxFaces
  _partial_: true
file: ???
size: 112
