# B6: open questions alone. They cost more to grade, so the cap is higher.
reward: functional
phases: ["0:1:1"]
max_cost: 200
out: runs/b6-open
