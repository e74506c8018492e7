# Tests on the dataset's test or dev split, or else on each person's last recording session.
_target_: persid.data.protocols.Holdout
share: 0.2  # The fraction of samples tested for a person with one session, rounded up.
