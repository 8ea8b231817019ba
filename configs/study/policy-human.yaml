# An answering model, paid by the physicians' rubrics.
reward: rubric
rubrics: human
unseen_by: [runs/main, runs/b7-supervised]
out: runs/policy-human
