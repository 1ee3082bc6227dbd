# The lab with the cheapest labels that keep its PRM's quality. They were chosen on the validation problems.
extends: lab
label: {strategy: adaptive, adaptive: {error_rate: 0.2, keep_rollouts: 4}}
