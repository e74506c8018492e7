# Any argument of Lightning's Trainer can be added, as in trainer.max_epochs=5.
{}
