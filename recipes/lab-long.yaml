# Use: to compare rewards on a CPU, with chains so long that step rewards save rollouts.
# The lab with longer chains. Every value is ours, and was chosen without the test problems.
extends: lab
task: lab-long
data: {ppo_source: "lab:long:train"}
sample: {max_new_tokens: 144}
label: {max_new_tokens: 144}
prm: {lr: 5e-4, steps: 2400}  # With the lab's values, it can stay at chance.
orm: {steps: 5000, curriculum_share: 0.65}  # It takes about 1,600 steps on short problems to leave chance.
verify: {max_new_tokens: 144}
ppo: {flags: {rollout: {max_new_tokens: 144}, data: {max_len: 216}}}
evaluate: {max_new_tokens: 144}
