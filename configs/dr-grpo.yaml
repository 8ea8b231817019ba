# Dr. GRPO: no division by the group's std or by the completion's length, and no KL.
divide_by_std: false
aggregation: dr-grpo
kl_penalty: 0
