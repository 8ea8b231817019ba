# A3: the main run without defense_penalty.
reward: functional
lambda_defense: 0
out: runs/a3-no-defense
