# B5: questions with a key alone.
reward: functional
phases: ["1:0:1"]
out: runs/b5-verifiable
