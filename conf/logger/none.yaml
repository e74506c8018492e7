# A run always writes its curves to curves.json, tensorboard/ and the report.
{}
