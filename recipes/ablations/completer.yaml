# Are the labels worse if the completer was not fine-tuned on their problems? See docs/results.md.
recipe: lab
jobs: 2
shared: {method: sft, rounds: 1, orm: null}
arms:
  seen: {label.completer: null}
  unseen: {label.completer: unseen, models.unseen.unseen: true}
