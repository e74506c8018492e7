# The fusion of the pretrained encoders. Each member is used if the data has its modality.
defaults:
  - face_sface@members.face
  - voice_campp@members.voice
