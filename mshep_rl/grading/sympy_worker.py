"""The process that runs math-verify's parser and SymPy. It is started as a script, and imports nothing of ours.

It reads `[answer, gold, seconds]` lines, and writes `[verdict, seconds used]`, or null where a limit was passed. The
work is done in a forked child, which the kernel kills when its processor time is up; the next one starts at once.
With a number for each letter in the place of `gold`, the verdict is the answer's real and imaginary parts, or false.
"""

import json
import logging
import os
import resource
import signal
import sys
import time
from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sympy import Expr

MEMORY_LIMIT_BYTES = 2 << 30
_POINTS = ((13, 17), (29, 11), (-19, 23), (-37, 7))


def equal(answer: str, gold: str) -> bool:
    """Says whether two LaTeX expressions are equal. What cannot be parsed is equal to nothing."""
    import sympy
    from math_verify import verify

    try:
        given, wanted = _parse(answer), _parse(gold)
        if not (isinstance(given, sympy.Expr) and isinstance(wanted, sympy.Expr)):
            return type(given) is type(wanted) and bool(verify(wanted, given, timeout_seconds=None))
        return given == wanted or _agree(given.doit(), wanted.doit())
    except (MemoryError, RecursionError):
        raise
    except Exception:  # The parser raises plain Exceptions for what is not LaTeX, and SymPy many kinds for nonsense.
        return False


def value(answer: str, point: dict[str, float]) -> list[float] | bool:
    """Returns the real and imaginary parts of an expression's value at a point, or False if it has none."""
    try:
        parsed = _parse(answer)
        number = complex(parsed.evalf(subs={symbol: point.get(str(symbol), 1) for symbol in parsed.free_symbols}))
    except Exception:
        return False
    return [number.real, number.imag]


@lru_cache(maxsize=1000)
def _parse(text: str) -> "Expr":
    """Parses LaTeX. math-verify's other parser, for plain expressions, is never run: it hands the text to `eval`."""
    import sympy
    from latex2sympy2_extended.latex2sympy2 import ConversionConfig, latex2sympy

    exact_case = ConversionConfig(lowercase_symbols=False)
    parsed = latex2sympy(text, convert_degrees=True, normalization_config=None, conversion_config=exact_case)
    with sympy.evaluate(False):
        decimals = {number: sympy.Rational(str(number)) for number in parsed.atoms(sympy.Float)}
        return parsed.xreplace(decimals | {sympy.Symbol("i"): sympy.I})


def _agree(given: "Expr", wanted: "Expr") -> bool:
    """Says whether two expressions have the same value at several points.

    math-verify rounds to six places, which makes all tiny values equal. Here no digit of the difference may show.
    """
    import sympy

    symbols = sorted(given.free_symbols | wanted.free_symbols, key=str)
    for top, bottom in _POINTS if symbols else _POINTS[:1]:
        point = {symbol: sympy.Rational(top * (k + 1) ** 2, bottom + 6 * k) for k, symbol in enumerate(symbols)}
        first, second = given.subs(point), wanted.subs(point)
        if top < 0 and not (first.evalf().is_real and second.evalf().is_real):
            continue  # Outside the domain of a root or a logarithm.
        try:
            if (first - second).evalf(5, maxn=300, strict=True) != 0:
                return False
        except sympy.PrecisionExhausted:
            # The difference is zero, or else only a part of it is, as in `1 / (ln 6 - ln 2 - ln 3)`.
            size = max(1, min(abs(first.evalf()), abs(second.evalf())))
            if abs((first - second).evalf(5, maxn=300)) > size * 1e-100:
                return False
    return True


def _answer_requests() -> None:
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
    for line in sys.stdin:
        answer, gold, seconds = json.loads(line)
        started = time.process_time()
        signal.setitimer(signal.ITIMER_PROF, seconds)
        reply = value(answer, gold) if isinstance(gold, dict) else equal(answer, gold)
        signal.setitimer(signal.ITIMER_PROF, 0)
        os.write(1, f"{json.dumps([reply, time.process_time() - started])}\n".encode())


def main() -> None:
    logging.disable(logging.WARNING)
    sys.stdout = sys.stderr  # A library's print must not pass for a verdict.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    if not equal("\\sqrt[3]{8} x", "2x"):  # Also warms the parser up.
        sys.exit("math-verify's LaTeX parser does not work")
    os.write(1, b"ready\n")
    while True:
        if not os.fork():
            status = 1
            try:
                _answer_requests()
                status = 0
            finally:
                os._exit(status)
        if not os.wait()[1]:
            return
        os.write(1, b"null\n")


if __name__ == "__main__":
    main()
