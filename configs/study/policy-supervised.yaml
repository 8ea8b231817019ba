# An answering model, paid by B7's rubrics.
reward: rubric
rubrics: runs/b7-supervised
unseen_by: [runs/main, runs/b7-supervised]
out: runs/policy-supervised
