_target_: toy_model.ToyTrainer
step: 4
noise: 0.01
fault: none
