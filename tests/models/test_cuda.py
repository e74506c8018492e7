"""Every model that trains, on a CUDA GPU. The tests are skipped where there is none."""

import numpy as np
import pytest
import torch
from trainers import SCRATCH_MODELS, build_small_trainer

from persid.core.context import RunContext
from persid.data.demo import Demo
from persid.store.model_directory import load_recognizer, save_model

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize("name", SCRATCH_MODELS)
def test_model_trained_on_gpu_scores_the_same_on_cpu(name, tmp_path):
    samples = Demo(people=5, sessions=2, samples=2, seconds=3).load().samples
    context = RunContext(device="cuda", lightning_options={"accelerator": "gpu"})
    torch.cuda.reset_peak_memory_stats()
    initial_bytes = torch.cuda.memory_allocated()
    recognizer = build_small_trainer(name).fit(samples, context)
    assert torch.cuda.max_memory_allocated() > initial_bytes
    gpu_scores = recognizer.score(samples, context)
    predicted_people = np.array(recognizer.people)[gpu_scores.get_top_indices()]
    assert np.mean(predicted_people == [sample.person for sample in samples]) > 0.7
    save_model(recognizer, tmp_path, {})
    cpu_scores = load_recognizer(tmp_path)[0].score(samples, RunContext())
    np.testing.assert_allclose(cpu_scores.values, gpu_scores.values, rtol=0.01, atol=0.05)
