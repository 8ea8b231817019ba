# An answering model, paid by the untrained model's rubrics.
reward: rubric
rubrics: Qwen/Qwen3-8B
unseen_by: [runs/main, runs/b7-supervised]
out: runs/policy-zero-shot
