"""Other inputs of each kind of fault in tests/data/grading_cases.jsonl. All verdicts are model-labelled."""

import random
from fractions import Fraction

import pytest

from mshep_rl import grade
from mshep_rl.grading import grade_answer


def pairs(table):
    return [tuple(map(str.strip, line.split(" | "))) for line in table.strip().splitlines()]


SAME = pairs(r"""
2^{-99} | \frac{1}{2^{99}}
1.5e-9 | 1.5 \times 10^{-9}
0.00000003 | 3 \cdot 10^{-8}
2^{2008} - 2 | 2(2^{2007}-1)
\pm 3 | 3, -3
1 \pm \sqrt{19} | 1-\sqrt{19}, 1+\sqrt{19}
\frac{-1 \pm \sqrt5}{2} | \frac{\sqrt{5}-1}{2}, -\frac{1+\sqrt 5}{2}
x = 2 \text{ or } x = -5 | -5, 2
x=2 or x=3 | 3,2
2 and 7 | 7, 2
1, 2, and 3 | 3,2,1
x_1 = 2, x_2 = 3 | 3, 2
x = 1, y = 2 | (1,2)
y = 2, x = 1 | x=1, y=2
(x, y) = (1, 2) | (1,2)
(1,2), (3,4) | (3,4), (1,2)
\{1, 2\} | 2,1
\left\{ 5,4 \right\} | \{4,5\}
\{3\} | 3
\varnothing | \emptyset
4:30 PM | \text{4:30 p.m.}
4:30\,\text{pm} | 4:30
07:05 | 7:05
7 pm | 7:00 \text{ p.m.}
5 : 6 | 5:6
2:4 | 1:2
5:6 | \frac56
2:4:6 | 1:2:3
\textbf{58} | 58.0
\mathrm{12} | \text{12}
\text{3/4} | 0.75
\text{-7} | -7
\text{1,200} | 1200
\text{12 apples} | 12
\mathbf{2340} | 2340
{17}. | 17
x = 2 | 2
2 | x=2
2 = x | x = 2
f(x) = x^2+1 | 1 + x^2
A + B + C = -22 | -22
\angle ABC = 30^\circ | 30
\text{Total} = 178 | 178
150 \div 3 = 50 | 50
x = \frac{28}{4} = 7 | 7
\frac{1}{3} \approx 0.33 | \frac13
\approx 8.24 \text{ mph} | 8.24
2x + 4y = 6 | x + 2y - 3 = 0
y = -\frac{5}{2} x - \frac{29}{4} | 10x + 4y = -29
\frac{x^2}{4} + y^2 = 1 | x^2+4y^2=4
y = \sin(2x) | y = 2\sin x\cos x
3*sqrt(2) | \sqrt{18}
2√3 | \sqrt{12}
sqrt(x+1) | \sqrt{1+x}
\sqrt(2)/2 | \frac{1}{\sqrt2}
\frac{1}{1+\sqrt2} | \sqrt2 - 1
\sqrt{-4} | 2i
\sqrt{3+2\sqrt2} | 1+\sqrt2
\sqrt[3]{16} | 2\sqrt[3]{2}
8^{2/3} | 4
2^(n-1) | \frac{2^n}{2}
\log_2 8 | 3
\ln 4 | 2 \ln 2
\cos 60^\circ | 0.5
e^{i\pi} | -1
\binom{5}{2} | 10
5! | 120
|-3| | 3
(1+i)^2 | 2i
(x+1)(x+2) | x^2+3x+2
x² + 1 | x^2+1
2**10 | 1024
2*pi | 2\pi
\frac{\pi}{2} | 0.5π
\frac{80}{9}\pi | \frac{80\pi}9
-2 1/2 | -2.5
2 \frac12 | 5/2
1\tfrac{1}{4} | 1.25
2½ | 2.5
0.\overline{3} | \frac13
0.1\overline{6} | 1/6
.5 | \dfrac 1 2
−3 | -3
+3 | 3
007 | 7
\$1,000,000.00 | 10^6
-$48.00 | -48
€5 | 5
45,\!045 | 45045
1\,000 | 1000
1 234 567 | 1234567
\$306,\!956.63 | 306956.63
2.5 million | 2500000
3 dozen | 36
five | 5
200, 100 | 100,200
1,000, 2,000 | 2000, 1000
(1,200) | (1, 200)
\frac{1,000}{3} | \frac{1000}{3}
\begin{bmatrix}1 & 2\\3 & 4\end{bmatrix} | \begin{pmatrix} 1 & 2 \\ 3 & 4 \end{pmatrix}
\left(\begin{array}{c}0.5\\2\end{array}\right) | \begin{pmatrix} 1/2 \\ 2 \\ \end{pmatrix}
(1, 2, 3) | \begin{pmatrix} 1 \\ 2 \\ 3 \end{pmatrix}
\langle 1, 2 \rangle | (1,2)
1A_{16} | 1A_{16}.
1010 | 1010_2
4210_{5} | 4210_5
x > 2 | (2, \infty)
-1 < x \leq 3 | (-1,3]
3 \ge x | (-\infty, 3]
x \in [0, 1] | [0,1]
2 < x | x > 2
2x \ge 4 | x \geq 2
x < 1 \text{ or } x > 2 | (-\infty,1) \cup (2,\infty)
(2,+\infty) \cup (-\infty, 1) | (-\infty,1) \cup (2,\infty)
\{1\} \cup [2,3] | [2,3] \cup \{1.0\}
\mathbb{R} | (-\infty, \infty)
Roland | \text{Roland}
\text{EVEN} | even
\text{no solution} | No solution.
C | \text{(C)}
\textbf{(B)}\ 12 | B
\text{(B) } 12 | 12
\text{A, B} | B,A
35 percent | 35\%
35\% | 0.35
\frac14 | 25\%
33\frac13\% | \frac{100}{3}
90° | 90^{\circ}
90 \text{ degrees} | 90
60, 120 | 60^\circ, 120^\circ
5 cm | 5\text{ centimeters}
5cm | 5
5 m | 5
12 \text{ cm}^2 | 12\text{ square centimeters}
12\sqrt{13} | 12\sqrt{13}\text{ feet}
\frac{\pi}{2} \text{ radians} | \frac\pi2
60 km/h | 60
21st | 21
3 x 10^5 | 300000
\pm 1 \pm i | 1+i, 1-i, -1+i, -1-i
\sqrt{2 \cdot 7001^2} | 7001\sqrt2
x != 3 | x \neq 3
21^{\text{st}} | 21
13 (marbles) | 13
13 (pieces of candy) | 13 pieces
13 \text{ (marbles)} | 13
13 (\text{marbles}) | 13
36 (sq. inches) | 36 \text{ in}^2
7 (m) | 7 meters
7 [cm^2] | 7
7(km/h) | 7
2 (GB) | 2
1/2 (cup) | 0.5
1,200 (dollars) | \$1200
5 ($) | 5
12 (s) | 12
123 (third graders) | 123
2\sqrt{3} (cm) | \sqrt{12}
3 (cats), 4 (dogs) | 3, 4
f(x) = 2x, x \in \mathbb{R} | f(x) = 2x
35 (%) | 0.35
30 (°) | 30
5 (million) | 5000000
12（个） | 12
\{x|-4 < x < 5\} | (-4, 5)
\left\{ t \in \mathbb{R} : t \geq 2 \right\} | [2, \infty)
\{x \mid x < 1 \text{ or } x > 2\} | (-\infty,1) \cup (2,\infty)
\{x \mid x < 1\} \cup \{x \mid x > 2\} | (-\infty,1) \cup (2,\infty)
\{x \,|\, x \neq 2\} | (-\infty,2) \cup (2,\infty)
\{x : 0 < x \le 1\} | 0 < x \le 1
1\le x\le6 | [1, 6]
x\geq2 | [2, \infty)
x\lt3 | x < 3
x\ne3 | x \neq 3
k < 0 \text{ or } k = 4 | (-\infty, 0) \cup \{4\}
a = -1 \text{ or } a \ge 2 | [2, +\infty) \cup \{-1\}
k < 0, k = 4, k = 5 | (-\infty, 0) \cup \{4, 5\}
(2,9,140, 151) | (2, 9, 140, 151)
(9,140, 151) | (9, 140, 151)
[9,140, 151] | [9, 140, 151]
2,9,140, 151 | 151, 140, 9, 2
(1,000, 5) | (1000, 5)
f(x) = 3x + 1 \text{ for all } x \in \mathbb{R} | f(x) = 3x + 1
f(x) = 3x + 1, \quad \forall x | 1 + 3x
f(n) = n \text{ for every positive integer } n | f(n) = n
f(x) = x \text{ for all real $x$} | f(x) = x
f(x) = x \ (\forall x \in \mathbb{Z}) | f(x) = x
\forall x \in \mathbb{R}, f(x) = x | f(x) = x
f(x) = x \text{ for all } x \text{ or } f(x) = 0 \text{ for all } x | f(x) = 0, f(x) = x
+\infty | \infty
""")


DIFFERENT = pairs(r"""
10^{-30} | 0
10^{-30} | 10^{-31}
1.0000000000001 | 1
\frac{\pi}{10^{40}} | \frac{e}{10^{40}}
e^{-100} | e^{-101}
e^{-100} | 0
1 + e^{-100} | 1
\sqrt[3]{2} \cdot 10^{-50} | \sqrt[3]{3} \cdot 10^{-50}
12345678901234567890 | 12345678901234567891
0.333333 | \frac13
3.14159265 | \pi
1.2599210498948732 | \sqrt[3]{2}
-3 | \pm 3
1, 2 | 1, 2, 3
1, 1, 2 | 1, 2, 2
x = 1, 2 | 2
x = 1, y = 2 | x = 2, y = 1
x = 1, y = 2 | (2,1)
x = 1, y = 2 | 2
a=3, b=4 | a=5, b=4
6:45 | 2:15
12:30 | \frac25
3:00 | 3
1:00 | 0
7 am | 7 pm
2:1 | 1:2
\text{5 8} | 58
3 4 | 34
3 4 | 7
3 4 | 12
2x + 3y = 7 | 7
5x-2y+9=0 | 0
0 | x+6y-1=0
x = 3 | y = 3
y = 2x + 1 | y = 2x - 1
x^2 = 4 | x = 2
0 = 0 | x + y = 1
x = x | y = 2x
2 + 2 = 5 | 5
4 = 5 | 4
100 = 101 | 100
x \ne 3 | 3
x > 3 | 3
x < 2 | x > 2
-x < -2 | x < 2
x \le 2 | x < 2
x \ge 2 | (2,\infty)
2\sqrt(3) | 2
2 sqrt 3 | 2
2\sqrt[3]{2} | 2\sqrt2
\sqrt{x^2} | x
|x| | x
\sin R | \sin r
5i | 5
4t | 4
5 x | 5
2 abc | 2
2 pi | 2
3! | 3
2^3 | 2
7 3/8 | 7
7 3/8 | \frac{73}{8}
7 3/8 | \frac{21}{8}
-3\frac12 | -2.5
1/0 | 0
\frac{0}{0} | 1
\infty | -\infty
5 million | 5
5 \text{ thousand} | 5
5 \text{ squared} | 5
2 thirds | 2
5 or more | 5
5 \text{ and a half} | 5
5 cm | 5 \text{ m}
5 \text{ cm}^2 | 5 \text{ cm}
90^\circ | \frac{\pi}{2}
1,2 | 12
1,2 | 1.2
12,34 | 1234
100, 200 | 100200
200,100 | 100,200
1234,567 | 1234567
(1,200) | 1200
1, 2 | (1,2)
(1,2) | \{1,2\}
(1,2,3) | (1,2)
[1,2) | (1,2]
(0,1) \cup (2,3) | (0,1) \cup (2,3]
(0,1) | (0,1) \cup (2,3)
\begin{pmatrix}1&2\\3&4\end{pmatrix} | \begin{pmatrix}1&3\\2&4\end{pmatrix}
\begin{pmatrix}1&2\end{pmatrix} | \begin{pmatrix}1\\2\end{pmatrix}
101_2 | 101_3
5 | 101_2
on | no
\text{listen} | \text{silent}
CBAD | \text{ABCD}
A | \text{(B)}
\text{(A) or (B)} | A
\text{(A) (B)} | A
not even | even
100\% | 1
0.35\% | 35\%
35\% | 3.5
x != 12 | 12
x \not= 12 | 12
x \not\in [1,2] | [1,2]
-x = 3 | 3
100.0 = 101.0 | 100
\pm 1 \pm i | 1+i, -1-i
5 \text{ east} | 5 \text{ west}
2bc | 2
13 (marbles) | 14
7 (m) | 7 (cm)
5 (million) | 5
2 (x) | 2
2(ab) | 2
2 (x + y) | 2
13 (or more) | 13
13 (wrong) | 13
\{x \mid -4 < x < 5\} | [-4, 5]
\{x \in \mathbb{Z} \mid -4 < x < 5\} | (-4, 5)
\{y \mid x > 1\} | (1, \infty)
1\le x\le6 | (1, 6)
k < 0 \text{ or } k = 4 | (-\infty, 0)
k < 0 \text{ or } k = 4 | (-\infty, 0) \cup \{5\}
k < 0 \text{ or } m = 4 | (-\infty, 0) \cup \{4\}
(2,9,140, 151) | (2, 9140, 151)
f(x) = 3x \text{ for all } x | f(x) = 3x + 1
f(x) = x \text{ for all } x > 0 | f(x) = x
\infty - \infty | 0
\frac{\infty}{\infty} | 1
0 \cdot \infty | 0
\infty - \infty + \ln 1 | 0
x:x | 1
ab:ab | 1:1
""")


@pytest.mark.parametrize(("first", "second"), SAME)
def test_the_same_either_way_round(first, second):
    assert grade_answer(first, second).correct and grade_answer(second, first).correct


@pytest.mark.parametrize(("first", "second"), DIFFERENT)
def test_different_either_way_round(first, second):
    verdicts = grade_answer(first, second), grade_answer(second, first)
    assert not any(verdict.correct or verdict.reason == "timeout" for verdict in verdicts)


def spellings(number):
    top, bottom = abs(number.numerator), number.denominator
    sign, (whole, rest) = "-" * (number < 0), divmod(top, bottom)
    yield from (
        f"{sign}{top}/{bottom}",
        rf"{sign}\dfrac{{{3 * top}}}{{{3 * bottom}}}",
        rf"\text{{{sign}{top}/{bottom}}}",
    )
    yield rf"x = {sign}\frac{{\sqrt{{{2 * top**2}}}}}{{{bottom}\sqrt2}}" if top < 5000 else f"{sign}{top:,} / {bottom}"
    if whole and rest:
        yield from (f"{sign}{whole} {rest}/{bottom}", rf"{sign}{whole}\frac{{{rest}}}{{{bottom}}} \text{{ feet}}")


def test_any_two_spellings_agree_exactly_when_their_numbers_do():
    draw = random.Random(0)
    for _ in range(150):
        number = Fraction(draw.randint(-(10 ** draw.randint(1, 7)), 10**4), draw.randint(1, 10 ** draw.randint(1, 4)))
        for other in (number, -number + 1, number + Fraction(1, 10**12)):
            for first in spellings(number):
                second = draw.choice(list(spellings(other)))
                assert grade_answer(first, second).correct == (number == other), (first, second)


@pytest.mark.parametrize(
    ("answer", "gold", "equal"),
    [
        *(
            (answer, "B", True)
            for answer in ("B. 9", "B) 9", "\\text{B. } 9", "B. Paris", "B. x+1", "B.-9", "\\text{B}. 9")
        ),
        *((answer, "C. 9", False) for answer in ("B. 9", "(B) 9")),
        *((answer, "B", False) for answer in ("B. 9 C. 10", "B. or C", "C. 9", "B:C", "B. 9 \\quad C \\ 10")),
        ("B. 9", "9", True),
        *(
            (answer, "12", True)
            for answer in ("12\\text{本}", "12 个", "12平方厘米", "12千米/时", "12种可能", "12\\text{（本）}")
        ),
        *((answer, "12", False) for answer in ("12万", "12多", "12或13", "12的平方", "12以上", "12元五角", "12成")),
        ("1.2万", "12000", True),
        ("12米", "12厘米", False),
        ("12厘米", "12 cm", True),
        ("(0, 25) \\setminus \\{4\\}", "(0,4) \\cup (4,25)", True),
        ("\\mathbb{R} - \\{2, 1\\}", "(-\\infty,1) \\cup (1,2) \\cup (2,\\infty)", True),
        ("[0, 5] \\backslash \\{0\\}", "(0,5]", True),
        ("(0, 25) \\setminus \\{4\\}", "(0,25)", False),
        *(("\\$50", gold, False) for gold in ("50 cents", "50¢", "€50", "50\\%")),
        *(("\\$50", gold, True) for gold in ("50", "50 dollars", "$50", "$50$")),
        ("$50$", "50 cents", True),
        *(("50°F", gold, False) for gold in ("50°C", "50^\\circ \\text{C}", "50 degrees Celsius")),
        *(("50°F", gold, True) for gold in ("50", "50^\\circ", "50 degrees Fahrenheit")),
    ],
)
def test_options_units_and_sets_are_compared_by_their_meaning(answer, gold, equal):
    assert grade(f"\\boxed{{{answer}}}", gold) == equal


@pytest.mark.parametrize("answer", [",", ",,", ";", "\\,", "\\text{}", "\\text{ or }", "\\text{ and }", "{}", "$", "."])
@pytest.mark.parametrize("gold", ["1,000", "7", "1, 2", "(0,1)\\cup(2,3)", "(1, 2)", "x=1, y=2", "\\{1, 2\\}"])
def test_an_answer_that_says_nothing_equals_no_gold_answer(answer, gold):
    assert not grade(f"\\boxed{{{answer}}}", gold)


@pytest.mark.parametrize("answer", [r"\frac{1}{x} = \frac{1}{x}", r"\frac{0}{x} = 0"])
@pytest.mark.parametrize("gold", ["y = 2x + 3", "x = 5"])
def test_an_equation_that_always_holds_equals_no_other(answer, gold):
    assert not grade_answer(answer, gold).correct


@pytest.mark.parametrize(("items", "number"), [("1, 0", "1,000"), ("0 or 1", "1,000"), ("10; 80", "10,080")])
def test_a_group_of_thousands_that_opens_with_zero_is_no_member_of_a_list(items, number):
    assert not grade_answer(items, number).correct and not grade_answer(number, items).correct
