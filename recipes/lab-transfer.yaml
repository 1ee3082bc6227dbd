# Use: to test reward models on longer problems than they learnt from, on a CPU.
# The reward models learn from chains of 3 to 5 operations, and are also tested on chains of 6 to 8.
extends: lab
task: {train: "lab:3-5:train", validation: "lab:3-5:validation", test: "lab:3-5:test"}
data: {sft_source: "lab:train"}  # The generator learns from both lengths, since it cannot write a longer chain than it has seen.
tests: {longer: "lab:6-8:test"}
