"""A custom face encoder from an ONNX file."""

from onnxruntime import InferenceSession

from persid.models.own_encoder import encoder


@encoder("onnx_faces")
class OnnxFaces:
    def __init__(self, file, mean=0.5, std=0.5):
        self.session, self.mean, self.std = InferenceSession(file), mean, std

    def __call__(self, faces):
        name, faces = self.session.get_inputs()[0].name, (faces - self.mean) / self.std
        return [self.session.run(None, {name: face[None]})[0] for face in faces]
