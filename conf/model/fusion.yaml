# Each member is used if the data has its modality.
defaults:
  - face_svm@members.face
  - voice_svm@members.voice
