"""The settings and the training procedure that all networks share."""

import inspect
import json
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import partial
from typing import Any, ClassVar

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import EarlyStopping
from torch import Tensor

from persid.backends.embedding_recognizer import EmbeddingRecognizer
from persid.backends.linear import RidgeBackend, SoftmaxBackend
from persid.core.context import RunContext
from persid.core.errors import PersidError
from persid.core.hashing import compute_fingerprint, derive_seed
from persid.core.interfaces import Encoder, ModelTrainer
from persid.core.registry import SERIALIZABLE_TYPES
from persid.core.sample import Modality, Sample
from persid.core.validation import validate_choice, validate_minimum, validate_positive
from persid.data.splits import create_validation_split, group_labeled_samples
from persid.encoders.neural import SavedNetwork
from persid.training.callbacks import ValidationEER
from persid.training.checkpoints import FitIdentity
from persid.training.datamodule import EmbeddingDataModule
from persid.training.datasets import SamplesByPerson, TrainingDataset
from persid.training.fit import fit_module, select_training_device
from persid.training.isolation import isolate_process_state
from persid.training.losses import CrossEntropyLoss, TripletLoss
from persid.training.module import (
    ComponentConfig,
    EmbeddingModule,
    RegisteredNetworkModule,
    build_network,
    create_factory,
)
from persid.training.samplers import BalancedSampler, ExampleSampler, count_batches
from persid.training.schedulers import create_cosine_scheduler, create_inverse_time_scheduler
from persid.training.trainer_factory import instantiate_trainer_options

_ONE_CYCLE_WARMUP_FRACTION = 0.15
# Unless a callback monitors it, validation uses this fraction of an epoch's examples.
_VALIDATION_FRACTION, _MIN_VALIDATION_SIZE = 1 / 8, 256
# Limits on the samples whose pairs give the validation EER.
_MAX_EER_PERSON_COUNT, _MAX_EER_SAMPLES_PER_PERSON = 100, 10
# The settings of the model that each config group replaces, or provides defaults for.
_GROUP_SETTINGS = {
    "optimizer": {"lr", "betas", "eps", "weight_decay", "l2"},
    "scheduler": {"schedule", "lr_decay"},
    "loss": {"label_smoothing"},
}


class PatienceEarlyStopping(EarlyStopping):
    """A subclass, because Lightning refuses two equal callbacks and the user may add one too."""


@dataclass(frozen=True, kw_only=True)
class NetworkTrainer(ModelTrainer):
    """Trains a network to classify its training people, then enrolls them by their embeddings.

    `optimizer`, `scheduler` and `loss` are partials, as their config groups give them. None selects
    the model's own. An argument that is None takes the value of the setting of the same name.
    """

    uses_lightning = True
    learns_identities = True
    modality: ClassVar[Modality]
    scoring_choices: ClassVar[Sequence[str]] = ("head", "softmax")

    epochs: int = 8
    # The number of random batches per epoch. None makes an epoch one pass over the examples.
    epoch_steps: int | None = 50
    batch_size: int = 32
    # The number of DataLoader processes. With 0, the training process loads the batches.
    workers: int = 0
    lr: float = 3e-3
    schedule: str = "one_cycle"  # one_cycle, or inverse for lr / (1 + lr_decay * step)
    lr_decay: float = 0.0
    betas: Sequence[float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.05  # The decay is decoupled, as in AdamW.
    l2: float = 0.0  # A penalty of l2 * sum(weight ** 2) / example count.
    label_smoothing: float = 0.1
    # The number of epochs without a better validation metric after which training stops.
    patience: int | None = None
    min_delta: float = 0.0
    scoring: str = "head"  # head for a ridge classifier, or softmax for the network's output layer
    ridge: float = 0.3
    rank: int = 1024
    optimizer: Any = None
    scheduler: Any = None
    loss: Any = None
    sampler: ExampleSampler | None = None

    def __post_init__(self) -> None:
        validate_choice(self, "schedule", "one_cycle", "inverse")
        validate_choice(self, "scoring", *self.scoring_choices)
        validate_minimum(self, 0, "epochs", "workers", "lr_decay")
        validate_minimum(self, 0, "weight_decay", "l2", "min_delta")
        validate_minimum(self, 1, "epoch_steps", "patience")
        validate_minimum(self, 2, "batch_size")
        validate_positive(self, "lr", "eps")
        validate_fractions(self, "label_smoothing")
        RidgeBackend(self.ridge, self.rank)
        if len(self.betas) != 2 or not all(0 <= beta < 1 for beta in self.betas):
            raise PersidError(f"betas must be two numbers in [0, 1), got {list(self.betas)}")
        if self.l2 and self.weight_decay:
            raise PersidError(
                f"l2={self.l2} and weight_decay={self.weight_decay} are alternatives; set one to 0"
            )
        if isinstance(sampler := self._select_sampler(), BalancedSampler):
            sampler.validate_batch_size(self.batch_size)
        self._validate_components()

    @property
    def inputs(self) -> frozenset[Modality]:
        """The one modality that the network takes."""
        return frozenset({self.modality})

    @abstractmethod
    def create_network_factory(self) -> partial[Any]:
        """Return the network's `@network` class with its arguments."""

    @abstractmethod
    def create_dataset(
        self, samples_by_person: SamplesByPerson, context: RunContext, train_dataset: Any = None
    ) -> TrainingDataset:
        """Return a training set, or a validation set that is preprocessed like `train_dataset`."""

    @abstractmethod
    def create_encoder(self, network: SavedNetwork, train_dataset: Any) -> Encoder:
        """Return the encoder that applies the preprocessing of `train_dataset` and `network`."""

    def create_recognizer(self, encoder: Any) -> EmbeddingRecognizer:
        """Return a recognizer over `encoder` with an empty gallery."""
        return EmbeddingRecognizer(encoder, RidgeBackend(self.ridge, self.rank))

    def create_module(
        self, network_factory: partial[Any], **training_arguments: Any
    ) -> pl.LightningModule:
        """Return the module to train around `network_factory`, with `training_arguments`."""
        if self._is_lightning_network:
            network: Any = build_network(network_factory, training_arguments["input_shape"])[0]
            return network
        saved_class = vars(network_factory.func)["Saved"]
        network_name = next(name for name, cls in SERIALIZABLE_TYPES.items() if cls is saved_class)
        return RegisteredNetworkModule(network_name, network_factory.keywords, **training_arguments)

    def create_callbacks(self, dataset: TrainingDataset) -> list[pl.Callback]:
        """Return the callbacks that this model adds to a fit on `dataset`."""
        return []

    def get_default_loss(self) -> partial[Any]:
        """Return the loss that is used if `loss` is None."""
        return partial(CrossEntropyLoss, label_smoothing=self.label_smoothing)

    def find_inactive_settings(self) -> dict[str, str]:
        """Return the reason for each setting that has no effect, given the values of the others."""
        reasons = {} if self.patience else {"min_delta": "patience is null"}
        if self.schedule != "inverse":
            reasons["lr_decay"] = f"schedule is {self.schedule!r}"
        for group, setting_names in _GROUP_SETTINGS.items():
            if self._is_lightning_network:
                reason = f"the network is a LightningModule with its own {group}"
                reasons |= dict.fromkeys({group, *setting_names}, reason)
            elif factory := getattr(self, group):
                replaced_names = setting_names - self._list_inherited_settings(factory)
                reasons |= dict.fromkeys(replaced_names, f"the {group} config replaces it")
        return reasons

    def fit(self, samples: Sequence[Sample], context: RunContext) -> EmbeddingRecognizer:
        """Train the network on `samples`, and enroll their people."""
        encoder, output_weights = self._train_network(samples, context)
        recognizer = self.create_recognizer(encoder).enroll(samples, context)
        if not output_weights or not recognizer.people:
            return recognizer
        assert isinstance(recognizer.backend, RidgeBackend)
        backend = SoftmaxBackend.from_ridge(recognizer.backend, output_weights)
        return replace(recognizer, backend=backend)

    def fit_encoder(self, samples: Sequence[Sample], context: RunContext) -> Encoder:
        """Train the network on `samples`, and return its encoder without a gallery."""
        return self._train_network(samples, context)[0]

    def _train_network(
        self, samples: Sequence[Sample], context: RunContext
    ) -> tuple[Encoder, dict[str, Tensor]]:
        """Train on `samples`; return the encoder and, under `scoring=softmax`, class weights."""
        with ExitStack() as stack:
            stack.enter_context(isolate_process_state(select_training_device(context)))
            # The options come first, so that an error in them does not wait for the data.
            arguments = instantiate_trainer_options(context)
            arguments.setdefault("max_epochs", self.epochs)
            callbacks = arguments["callbacks"]
            train_samples, validation_samples, eer_samples = self._split_samples(
                samples, callbacks, context
            )
            train_dataset = stack.enter_context(
                closing(self.create_dataset(train_samples, context))
            )
            if train_dataset.class_sizes[: len(train_samples)].count_nonzero() < 2:
                content = "faces" if self.modality is Modality.FACE else "speech"
                raise PersidError(f"a network requires the {content} of at least two people")
            validation_dataset = stack.enter_context(
                closing(self.create_dataset(validation_samples, context, train_dataset))
            )

            torch.manual_seed(derive_seed(context.seed, "weights"))
            network_factory, module = self.build_module(train_dataset)
            create_encoder = partial(self._wrap_weights, network_factory, train_dataset)

            callbacks += self.create_callbacks(train_dataset)
            monitor = "val_eer" if eer_samples else "val_loss" if validation_dataset else None
            if self.patience:
                early_stopping = PatienceEarlyStopping(
                    monitor or "val_loss", self.min_delta, self.patience
                )
                callbacks.append(early_stopping)
            if eer_samples:
                callbacks.append(ValidationEER(eer_samples, create_encoder, context.cache))
            _drop_callbacks_without_metric(
                callbacks, bool(validation_dataset), bool(eer_samples), context
            )
            datamodule = self._create_datamodule(
                train_dataset, validation_dataset, callbacks, context.seed
            )
            hyperparameters = json.loads(json.dumps(self, default=_convert_to_plain_value))
            resume_settings = hyperparameters | {"epochs": None, "workers": None}
            fit_module(
                module,
                datamodule,
                arguments,
                context,
                hyperparameters=hyperparameters,
                identity=FitIdentity(
                    compute_fingerprint(*train_samples), compute_fingerprint(resume_settings)
                ),
                monitor=monitor,
            )
        if self.scoring != "softmax":
            return create_encoder(module), {}
        layer = module.get_submodule("loss.linear").state_dict()
        rows = torch.column_stack([layer["weight"], layer["bias"]])
        return create_encoder(module), dict(zip(train_samples, rows, strict=True))

    def build_module(self, dataset: TrainingDataset) -> tuple[partial[Any], pl.LightningModule]:
        """Return the network factory and a new module for the inputs and classes of `dataset`."""
        network_factory, class_count = self.create_network_factory(), len(dataset.class_sizes)
        if "classes" in inspect.signature(network_factory.func).parameters:
            network_factory = partial(network_factory, classes=class_count)
        module = self.create_module(
            network_factory,
            input_shape=list(dataset.load_inputs(torch.arange(1), None).shape[1:]),
            class_count=class_count,
            **self._create_component_configs(len(dataset)),
        )
        return network_factory, module

    @property
    def _is_lightning_network(self) -> bool:
        """Whether the network is a user's LightningModule, with its own loss and optimizer."""
        network_class: Any = self.create_network_factory().func
        return issubclass(network_class, pl.LightningModule)

    def _select_sampler(self) -> ExampleSampler | None:
        """Return `sampler`, which defaults to a balanced one under the triplet loss.

        With many classes, a uniformly sampled batch has few positive pairs, and so no gradient.
        """
        if self.sampler is None and getattr(self.loss, "func", None) is TripletLoss:
            return BalancedSampler()
        return self.sampler

    def _split_samples(
        self, samples: Sequence[Sample], callbacks: Sequence[pl.Callback], context: RunContext
    ) -> tuple[SamplesByPerson, SamplesByPerson, list[Sample]]:
        """Split `samples` for training and validation, and add those of unseen people for EER."""
        train_groups = group_labeled_samples(samples, self.modality)
        validation_groups = group_labeled_samples(context.validation_samples, self.modality)
        unseen_samples = group_labeled_samples(context.unseen_validation_samples, self.modality)
        eer_samples = _select_eer_samples(list(unseen_samples.values()))
        needs_loss = any(map(_monitors_validation_loop, callbacks)) or (
            self.patience and not eer_samples
        )
        if needs_loss and not validation_groups.keys() & train_groups.keys():
            split = create_validation_split(samples, context.seed)
            train_groups, validation_groups = (
                group_labeled_samples(subset, self.modality) for subset in split
            )
        return (
            train_groups,
            {person: validation_groups.get(person, []) for person in train_groups},
            eer_samples,
        )

    def _create_datamodule(
        self,
        train_dataset: TrainingDataset,
        validation_dataset: TrainingDataset,
        callbacks: Sequence[pl.Callback],
        seed: int,
    ) -> EmbeddingDataModule:
        batch_count = count_batches(train_dataset, self.batch_size, self.epoch_steps)
        subset_size = int(_VALIDATION_FRACTION * batch_count * self.batch_size)
        is_monitored = any(map(_monitors_validation_loop, callbacks))
        return EmbeddingDataModule(
            train_dataset,
            validation_dataset,
            batch_size=self.batch_size,
            epoch_steps=self.epoch_steps,
            sampler=self._select_sampler(),
            worker_count=self.workers,
            max_validation_size=None if is_monitored else max(_MIN_VALIDATION_SIZE, subset_size),
            seed=seed,
        )

    def _wrap_weights(
        self, network_factory: partial[Any], dataset: TrainingDataset, module: pl.LightningModule
    ) -> Encoder:
        """Return an encoder with the current weights of `module`."""
        network = module.network if isinstance(module, EmbeddingModule) else module
        weights = {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
        arguments = dict(network_factory.keywords)
        if "pretrained" in inspect.signature(network_factory.func).parameters:
            # The saved weights replace the pretrained ones, so the download is skipped.
            arguments["pretrained"] = False
        return self.create_encoder(vars(network_factory.func)["Saved"](arguments, weights), dataset)

    def _create_component_configs(self, example_count: int) -> dict[str, ComponentConfig]:
        """Return the loss, optimizer and scheduler configs; `l2` is divided by `example_count`."""
        adam_arguments: dict[str, Any] = dict.fromkeys(("lr", "betas", "eps", "weight_decay"))
        optimizer: partial[Any] = partial(torch.optim.AdamW, **adam_arguments)
        if self.l2:  # Adam's coupled weight decay is the gradient of the penalty
            adam_arguments["weight_decay"] = 2 * self.l2 / example_count
            optimizer = partial(torch.optim.Adam, **adam_arguments)
        scheduler = partial(create_cosine_scheduler, warmup_fraction=_ONE_CYCLE_WARMUP_FRACTION)
        if self.schedule == "inverse":
            scheduler = partial(create_inverse_time_scheduler, decay=self.lr_decay)
        defaults = {"loss": self.get_default_loss(), "optimizer": optimizer, "scheduler": scheduler}
        configs: dict[str, ComponentConfig] = {}
        for group, default_component in defaults.items():
            factory = getattr(self, group) or default_component
            if not isinstance(factory, partial):
                raise PersidError(
                    f"{group} must be a partial, got {type(factory).__name__}; add _partial_: true"
                )
            inherited_settings = {
                name: getattr(self, name) for name in self._list_inherited_settings(factory)
            }
            configs[group] = _convert_to_plain_value(factory) | inherited_settings
        return configs

    @staticmethod
    def _list_inherited_settings(factory: partial[Any]) -> set[str]:
        unset_names = {name for name, value in factory.keywords.items() if value is None}
        return unset_names & set().union(*_GROUP_SETTINGS.values())

    def _validate_components(self) -> None:
        """Build each component on a dummy parameter, so that a bad value fails before training."""
        configs = self._create_component_configs(example_count=1)
        group = "loss"
        try:
            with torch.random.fork_rng([]):
                loss = create_factory(configs[group])(embedding_size=1024, class_count=2)
            group = "optimizer"
            optimizer = create_factory(configs[group])([torch.zeros(1, 1, requires_grad=True)])
            group = "scheduler"
            scheduler = create_factory(configs[group], total_steps=100)(optimizer)
        except (PersidError, TypeError, ValueError, ImportError) as error:
            raise PersidError(f"{group}: {' '.join(str(error).split())}") from error
        if isinstance(scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau):
            raise PersidError("scheduler must depend only on the step, got ReduceLROnPlateau")
        if self.scoring == "softmax" and not isinstance(loss, CrossEntropyLoss):
            raise PersidError(
                f"scoring=softmax requires loss=cross_entropy, got {type(loss).__name__}; "
                "use model.scoring=head"
            )


def validate_fractions(settings: object, *names: str) -> None:
    """Raise `PersidError` unless each attribute of `settings` in `names` is in [0, 1)."""
    for name in names:
        if not 0 <= (value := getattr(settings, name)) < 1:
            raise PersidError(f"{name} must be in the range [0, 1), got {value}")


def _convert_to_plain_value(value: Any) -> Any:
    """Convert a dataclass or partial `value` to a shallow dict, and anything else to text."""
    if isinstance(value, partial):
        target: Any = value.func
        return {"_target_": f"{target.__module__}.{target.__qualname__}", **value.keywords}
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in fields(value) if field.init}
    return str(value)


def _select_eer_samples(groups: Sequence[Sequence[Sample]]) -> list[Sample]:
    """Return a bounded subset of `groups`, or nothing if it lacks target or non-target pairs."""
    groups = [
        group[:: -(-len(group) // _MAX_EER_SAMPLES_PER_PERSON)]
        for group in groups[:_MAX_EER_PERSON_COUNT]
    ]
    if len(groups) < 2 or max(map(len, groups)) < 2:
        return []
    return [sample for group in groups for sample in group]


def _get_monitored_metric(callback: pl.Callback) -> str:
    return str(getattr(callback, "monitor", ""))


def _monitors_validation_loop(callback: pl.Callback) -> bool:
    """Return whether `callback` needs a metric of `validation_step`, such as `val_loss`."""
    metric = _get_monitored_metric(callback)
    return metric.startswith("val") and metric != "val_eer"


def _drop_callbacks_without_metric(
    callbacks: list[pl.Callback], has_validation_loop: bool, has_eer: bool, context: RunContext
) -> None:
    """Remove from `callbacks`, with a warning, those whose metric this fit has no data for."""
    for callback in list(callbacks):
        metric = _get_monitored_metric(callback)
        if (metric == "val_eer" and not has_eer) or (
            _monitors_validation_loop(callback) and not has_validation_loop
        ):
            callbacks.remove(callback)
            context.logger.warn(
                f"there is no validation data for {metric}, so {type(callback).__name__} is skipped"
            )
