# GSPO: one ratio for each completion, with the far narrower clip range that suits it.
ratio: sequence
clip_ratio: 3.0e-4
clip_ratio_high: 4.0e-4
updates_per_batch: 2
