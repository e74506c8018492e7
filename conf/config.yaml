defaults:
  - _self_
  - dataset: demo
  - model: fusion
  - protocol: holdout
  - detector: auto
  - vad: silero
  - augmentation: auto
  - selection: none
  - calibration: default
  - optimizer: auto
  - scheduler: auto
  - loss: auto
  - sampler: auto
  - trainer: default
  - logger: none
  - callbacks: none
  - search: null
  - experiment: null
  - sweep: null
  - debug: null

seed: 0
repeats: 1  # Repeat k runs with seed + k.
save_model: true
report: true  # Whether to write report.html.
report_media: true  # false keeps faces and voices out of everything except model/.
threads: null  # null: every core for a single run, and one or a fraction for each job of a sweep.
plugin: null  # A Python file that defines your own model.
ckpt_path: null  # A Lightning checkpoint from which to start training.

hydra:
  job:
    name: persid
  # The microseconds distinguish runs that a script starts at the same time.
  run:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S.%f}
  sweep:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S.%f}
