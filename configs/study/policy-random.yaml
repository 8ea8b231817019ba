# An answering model, paid by random generic items.
reward: rubric
rubrics: random
unseen_by: [runs/main, runs/b7-supervised]
out: runs/policy-random
