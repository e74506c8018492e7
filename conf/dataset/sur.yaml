# The Brno course: ROOT/{train,dev}/<class>/, or ROOT/{target,non_target}_{train,dev}/
_target_: persid.data.sur_dataset.SurDataset
root: ???
detect: true  # Whether to detect faces. If false, every image is treated as a face crop.
