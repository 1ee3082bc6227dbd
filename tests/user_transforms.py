"""Transforms as a user would write them."""


def power(x, exponent=2):
    return [value**exponent for value in x]


def halve(x):
    return [value / 2 for value in x]


halve.causal = True


def drop_last(x):
    return x[:-1]


def not_a_number(x):
    return [float("nan")] * len(x)


def crash(x):
    return 1 / 0


def per_character(x, steps):
    return [value / len(step) for value, step in zip(x, steps, strict=True)]


def logit(x):
    return x


logit.needs_probabilities = True
