# A1: the main run without excerpts of the best and the worst answer.
reward: functional
use_contrastive: false
out: runs/a1-no-excerpts
