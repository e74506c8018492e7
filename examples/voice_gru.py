"""A custom LightningModule for voices, with its own loss and optimizer."""

import pytorch_lightning as pl
import torch
from torch import nn

from persid.models.network import network


@network("voice_gru")
class VoiceGRU(pl.LightningModule):
    def __init__(self, classes, width=64, lr=0.005):
        super().__init__()
        self.lr = lr
        self.project = nn.LazyLinear(width)  # as many inputs as the front end has features
        self.gru = nn.GRU(width, width, batch_first=True)
        self.output = nn.Linear(width, classes)

    def forward(self, windows):
        return self.gru(self.project(windows))[0].mean(1)

    def training_step(self, batch):
        windows, labels = batch
        logits = self.output(self(windows))
        self.log("accuracy", (logits.argmax(1) == labels).float().mean())
        return nn.functional.cross_entropy(logits, labels)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.lr)
