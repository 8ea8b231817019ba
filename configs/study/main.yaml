# The main run: the functional recipe.
reward: functional
out: runs/main
