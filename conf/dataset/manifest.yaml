# A CSV file with the columns person, and image, audio or both.
_target_: persid.data.manifest_dataset.ManifestDataset
root: ???  # The file, or a directory that contains exactly one.
detect: true  # Whether to detect faces. If false, every image is treated as a face crop.
