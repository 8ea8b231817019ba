# A2: the main run without info_value.
reward: functional
lambda_info: 0
out: runs/a2-no-info
