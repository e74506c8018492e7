"""Save tiny models in the current format, with their scores, for the tests of later releases.

    python scripts/create_format_fixtures.py

Run it once for each format, just before its release. The people are the demo's, and synthetic.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import soundfile
from PIL import Image

import persid
from persid.core.sample import SAMPLE_RATE, Modality
from persid.data.demo import Demo
from persid.store.codec import list_serialized_fields
from persid.store.manifest import FORMAT_VERSION
from persid.store.plugins import find_serializable_class
from persid.store.type_modules import BUILT_IN_TYPE_MODULES

OUTPUT_DIRECTORY = (
    Path(__file__).resolve().parents[1] / f"tests/store/released/format-{FORMAT_VERSION}"
)
DEMO_OVERRIDES = (
    "dataset.people=3 dataset.sessions=3 dataset.samples=1 dataset.seconds=1 report=false"
)
SHORT_FIT = "model.epochs=1 model.epoch_steps=5"
SMALL_MFCC = "model.front_end.cepstra=6 model.front_end.deltas=2"
MODEL_OVERRIDES = {
    "fusion": f"model.components=2 model.dimensions=4 model.mixtures=1 {SMALL_MFCC}",
    "face_hog": "model=face_svm model.descriptor=hog model.size=16 model.align=false",
    "face_cnn": f"model=face_cnn model.size=16 model.filters=[4] {SHORT_FIT}",
    "voice_gmm": f"model=voice_gmm model.components=2 {SMALL_MFCC}",
    "voice_mlp": f"model=voice_mlp model.width=8 model.last_width=16 {SHORT_FIT} {SMALL_MFCC}",
    "voice_pnn": "model=voice_pnn model.codebook=4 model.background_codebook=4",
    "brno_svm": "experiment=brno_svm model.size=8",
    "brno_cnn": f"experiment=brno_cnn model.size=16 model.filters=[2,2] model.dense=8 {SHORT_FIT}",
    "brno_gmm": "experiment=brno_gmm model.components=1 model.front_end.cepstra=4",
    "stanford_mlp": "experiment=stanford_mlp protocol=holdout model.layers=1 model.width=4 "
    + SHORT_FIT,
}
FULL_RUN_NAME = "fusion"  # The one model whose whole run directory is kept.


def save_trained_models():
    """Train and save each model, and return its result on a probe."""
    probe = next(Demo(people=3, seconds=1, seed=1).generate_samples())
    Image.fromarray(probe.face.array).save(image_path := OUTPUT_DIRECTORY / "probe.png")
    soundfile.write(audio_path := OUTPUT_DIRECTORY / "probe.flac", probe.voice.array, SAMPLE_RATE)
    results, ignore_filter = {}, shutil.ignore_patterns(".*", "tensorboard", "checkpoints")
    for name, overrides in MODEL_OVERRIDES.items():
        with tempfile.TemporaryDirectory() as directory:
            run = persid.train(
                *DEMO_OVERRIDES.split(), *overrides.split(), f"hydra.run.dir={directory}"
            )
            source = run.folder if name == FULL_RUN_NAME else run.folder / "model"
            shutil.copytree(source, OUTPUT_DIRECTORY / name, ignore=ignore_filter)
        [prediction] = persid.load(OUTPUT_DIRECTORY / name).predict(image_path, audio_path)
        results[name] = {"scores": prediction.scores, "closed_set": prediction.closed_set}
    return results


def save_pretrained_model():
    """Save a gallery with scores of embeddings, so that its test needs no pretrained network."""
    model, voices = persid.new(), {}
    for sample in Demo(people=3, sessions=3, samples=1, seconds=3, faces=False).generate_samples():
        model.enroll(sample.person, sample.voice.array, force=True, confirm=True)
        voices[sample.person] = sample.voice.array
    directory = model.save(OUTPUT_DIRECTORY / "pretrained")
    (directory / ".lock").unlink()
    embeddings = model.embed(*voices.values()).vectors().astype(float).round(4)
    scores = model.recognizer.score_embeddings(Modality.VOICE, embeddings).values.round(4)
    content = {"embeddings": embeddings.tolist(), "scores": scores.tolist()}
    (directory / "embedding_scores.json").write_text(json.dumps(content))


def main():
    """Create the fixtures of the current format."""
    if OUTPUT_DIRECTORY.exists():
        sys.exit(f"{OUTPUT_DIRECTORY} exists, and a released format's fixtures are never replaced")
    OUTPUT_DIRECTORY.mkdir(parents=True)
    results = save_trained_models()
    save_pretrained_model()
    fields = {
        type_name: list_serialized_fields(find_serializable_class(type_name))
        for type_name in sorted(BUILT_IN_TYPE_MODULES)
    }
    (OUTPUT_DIRECTORY / "fields.json").write_text(json.dumps(fields))
    # Each file is written as one line, since only tests read it.
    for path in OUTPUT_DIRECTORY.rglob("*.json"):
        path.write_text(json.dumps(json.loads(path.read_bytes())) + "\n")
    (OUTPUT_DIRECTORY / "answers.json").write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
