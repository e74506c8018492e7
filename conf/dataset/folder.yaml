# A directory for each person: ROOT/<person>/..., or ROOT/{train,dev,test}/<person>/...
_target_: persid.data.directory_dataset.DirectoryDataset
root: ???
detect: true  # Whether to detect faces. If false, every image is treated as a face crop.
