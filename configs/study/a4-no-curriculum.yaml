# A4: the main run with one even mixture throughout.
reward: functional
phases: ["0.5:0.5:1.0"]
out: runs/a4-no-curriculum
