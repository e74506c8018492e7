# Synthetic faces and voices, generated from a seed.
_target_: persid.data.demo.Demo
people: 12
sessions: 4  # Each session has its own lighting, pose, microphone and noise.
samples: 2  # The number of samples for each person in each session.
seconds: 4.0  # The duration of each recording.
background: 0  # The number of background people, who are trained on but never identified.
faces: true
voices: true
seed: 0  # The seed of the data, which is independent of the seed of the run.
