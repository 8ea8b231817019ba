# B4: the main run, paid for form alone. It calls no judge.
reward: format
out: runs/b4-format
