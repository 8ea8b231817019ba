# DAPO's objective: a wider upper clip, a mean over all tokens, no KL, and dead groups resampled.
clip_ratio: 0.2
clip_ratio_high: 0.28
aggregation: dapo
kl_penalty: 0
zero_std: resample
mask_cut_off: true
updates_per_batch: 2
