# An answering model, paid by the main run's rubrics.
reward: rubric
rubrics: runs/main
unseen_by: [runs/main, runs/b7-supervised]
out: runs/policy-learned
