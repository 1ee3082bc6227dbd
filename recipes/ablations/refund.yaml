# Does `clip-refund`, which no edit can game, learn as well as `clip`? The seeds share one draw of the PRM.
recipe: lab
seeds: [0, 1, 2, 3]
draws: 1
shared: {evaluate.sft: false}
arms:
  clip: {ppo.shaping: clip}
  clip-refund: {ppo.shaping: clip-refund}
