# B7: supervised training on the physicians' rubrics.
method: sft
reward: functional
steps: 50 # 1,200 questions: about the open ones that the main run sees, and it leaves the policies some.
out: runs/b7-supervised
