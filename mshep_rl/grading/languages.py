"""The characters of every script, and the words that bear on an answer, in lists named after their English meaning.

Negations and scale words cover the most languages, because to miss one of them makes a wrong answer right.
"""

import re
import unicodedata

from mshep_rl.grading.numerals import with_cjk_in_digits

# Python's `\w` leaves out combining marks, such as the vowel signs of Bengali and Thai.
_MARKS = "".join(char for char in map(chr, range(0x300, 0x1D00)) if unicodedata.category(char).startswith("M"))
LETTER = rf"(?:[^\W\d_π²³¼-¾]|[{_MARKS}])"
SCRIPT = rf"(?:[^\W\d\0-\u03ff\u1d00-\u2bff\U0001d400-\U0001d7ff]|[{_MARKS}])"
"""A letter that is never a variable, since it is not Latin, Greek or a mathematical symbol."""
_PUNCTUATION = {"．": ".", "٫": ".", "٬": ",", "٪": "%", "：": ": ", "（": " (", "）": ")", "？": "? ", "؟": "? "}
_PUNCTUATION |= dict.fromkeys("。।۔", ". ") | dict.fromkeys("，،", ", ") | dict.fromkeys("「」«»", "") | {"！": "! "}


def _any_of(words: str) -> str:
    """Returns a pattern for any of the words, each a pattern in which `_` is a space."""
    spaced = "[A-Za-zÀ-ɏΆ-ώЁ-ґḀ-ỿ]"  # Other scripts join endings to a word, or have no spaces.
    edge = f"(?!(?<={spaced}){spaced})"
    return f"(?:{edge}(?i:{'|'.join(words.split()).replace('_', ' ')}){edge})"


ANSWER = _any_of("""antwort (?:réponse|respuesta|resposta)(?:_finale?|_corre\\w+)? jibu(?:_la_mwisho)? ответ 答案 答え
    (?<![解回])答 정?답 উত্তর उत्तर जवाब సమాధానం జవాబు คำตอบ(?:สุดท้าย)? (?:الجواب|ال[إا]جابة)(?:_النهائية?)?""")
IS = _any_of("ist lautet est es é равен ni 就?是 应该?[是为] [为為は은는] হলো? হচ্ছে है คือ هو هي")
OR = _any_of(r"""(?:或许|或者?|还是|也可能|可能是|也许|、)(?:答案|说)?是? または 또는 혹은 oder ou или либо หรือ లేదా অথবা
    अथवा (?<![^\s\d{}$(])(?-i:o|au|বা|या|أو|か)(?=[\s}]*[-\d$\\])""")
JOINS = _any_of("und bis von mal et sur à [yeo] и из na au [和与到至万とか와과만] から এবং বা और या మరియు และ أ?و")
SO = _any_of("also daher donc entonces portanto итак поэтому hivyo 所以 因此 したがって 따라서 সুতরাং इसलिए ดังนั้น إذن")
BUT = _any_of("aber warte mais pero espera mas но lakini 但是 等等 不对 しかし 하지만 কিন্তু लेकिन కానీ แต่ لكن")
WRONG = _any_of("falsch faux incorrect[oa] errad[oa] неверно 不对 [是算]错 間違 틀렸 ভুল गलत ผิด خطأ")
MAYBE = _any_of("vielleicht peut-être quizás? tal_?vez forse возможно 可能是 也许 아마 হয়তো शायद อาจ ربما")
IF = _any_of("(?:wenn|falls)_die si_la se_a если 如果 假[设如] 若 もし 만약 যদি यदि अगर ถ้า إذا_كان")
MINUS = _any_of("(?<!a[lou]_)(?:menos|moins) минус [负負] マイナス 마이너스 ঋণাত্মক ऋण ลบ سالب")
_NOT = _any_of("""nicht keine?n? keinesfalls pas não no(?=_) не si[oy]* 而?不 没有 并?非 ไม่ ليست? لا non(?=_) niet nie
    inte ikke ei nem nu_este není bukan tidak không δεν אינ[הו] לא""")
_BE = _any_of("""gleich être égale? à puede pode ser igual a может быть равн[аоы] 可?能 [会再] tiene 等于 ใช่ เท่ากับ
    يساوي è jest ole phải là είναι""")
_NOT_AFTER = _any_of("""では?(?:な[いく]|ありま) じゃな [이가]?_?아[니닙닌] নয় नहीं(?=_ह[ैो]|_?[.,]|$) కాదు 是错 吗
    değil(?:dir)? かもしれ نیست نہیں இல்லை அல்ல""")
_ROOT_OF = _any_of(r"根号 ルート \w*wurzel_aus racine(?:_carrée)?_de ra[ií]z(?:_\w+drada)?_de корень_из")
_CHANGED = _any_of("(?:mehr|weniger)_als (?:plus|moins|más|mais|menos)_de (?:боль|мень)ше [大小]于 milioni elfu")
DENIED_BEFORE = rf"(?<!the )(?:{_NOT}(?: ?(?:{IS}|{_BE}))*|{_CHANGED}|{_ROOT_OF})"
"""The words before a value that deny it, or make it part of another. `DENIED_AFTER` has those that follow it."""
DENIED_AFTER = rf"{LETTER}{{0,8}}? ?{_NOT_AFTER}|(?:is|{IS})? ?(?:not|n't|{_NOT})[^\d.,]{{0,12}}(?:answer|{ANSWER})"
_IN_ENGLISH = {
    "trillion": r"billionen bill[oó]n(?:es)? trilh\w+ триллион\w* 兆",
    "billion": r"milliard\w* mrd bilh\w+ bilioni миллиард\w* млрд مليار বিলিয়ন बिलियन अरब బిలియన్"
    r" mil[ij]+ard\w* milyar miliar tỷ мільярд\w* δισεκατομ\w+ میلیارد מיליארד",
    "million": r"mil(?:l?i?[oó]n|h[ãõ])(?:e[ns]|[sieo])? mio миллион\w* млн ล้าน ملا?ي[وي]*ن মিলিয়ন मिलियन మిలియన్"
    r" mil[ijy]+[oó]\w* juta triệu мільйон\w* εκατομμ\w+ میلیون מיליון",
    "hundred million": "[亿億억]",
    "crore": "কোটি करोड़ కోట్ల కోటి கோடி",
    "lakh": "লাখ লক্ষ लाख లక్ష แสน லட்ச لاکھ",
    "myriad": "[万萬] 만(?![두큼]) หมื่น",
    "thousand": r"tausend mille milliers? mil elfu тыс\w* 千(?![米克瓦]) 천 হাজার हज़?ार వేల వెయ్యి พัน [أآ]لا?ف"
    r" mila duizend tusen tysi\w+ tisíc\w* ribu nghìn ngàn bin(?=_(?:tl|lira)) тисяч\w* χιλιάδ\w+ [هہ]زار אלף ஆயிர",
    "hundred": "hundert cientos mia сот(?:ен|ни) 百 백 শত सौ వంద ร้อย ما?ئة",
    "half": r"halbe? demie? medi[oa]s? mei[oa] половин\w+ nusu 半(?![径圆]) 반$ ครึ่ง نصف ^[成折割打] 分[之の]"
    " (?:drit|vier|fünf|zehn)tel tiers tercios? terços?",
    "or": "o_más o_menos 以[上下内] 左右 未満 이[상하] ^[多余几点的] [多余]$ nicht ^不 ではな 아[니닙] নয় नहीं కాదు",
    "plus": "(?<!..)[一二两三四五六七八九十](?![角边]形|年级) [平立次]方$ 乗$ quadrat au_carré al_cuadrado в_квадрате",
    "percent": r"prozent pour_cent por_ci?ento процент\w* パーセント 퍼센트 শতাংশ प्रतिशत శాతం เปอร์เซ็นต์ بالمئة",
    "km": r"(?:kil[oóò]|quilô)m[eè]t\w+ км километр\w* 千米 公里 キロメートル 킬로미터 কিলোমিটার किलोमीटर กิโลเมตร",
    "cm": r"[czs]ent[ií]m[eè]t\w+ см сантиметр\w* 厘米 センチ 센티미터 সেন্টিমিটার सेंटीमीटर เซนติเมตร سم",
    "m": r"mètres? metros? metern mita м метр\w* ^米 ^メートル ^미터 মিটার मीटर మీటర్ เมตร أ?متا?ر",
    "kg": r"(?:k|qu)ilogram\w+ кг килограмм\w* 千克 公斤 キログラム 킬로그램 কেজি किलोग्राम กิโลกรัม",
    "g": r"gram(?:m|mes?|os?|as?|u) г грамм\w* 克 グラム 그램 গ্রাম ग्राम กรัม",
    "sec": r"se[ck][ou]nde[ns]? segundos? секунд\w* 秒 초 সেকেন্ড सेकंड సెకన วินาที ثانية ثوان",
    "min": r"minuten minutos? dakika мин(?:ут\w*)? 分(?!米) 분 মিনিট मिनट నిమిష นาที دقيقة دقائق",
    "hr": "stunden? heures? horas? saa час(?:а|ов)? 个?小时 時間 시간 ঘ[ণন]্টা घंट గంట ชั่วโมง ساع[ةا]",
    "day": "tagen? jours? d[ií]as? siku день дн(?:я|ей) 天 日(?!元) ^일 দিন दिन రోజు วัน يوم أيام",
    "dollar": r"d[oó]lar(?:es)? dola доллар\w* 美元 ドル 달러 ডলার डॉलर డాలర ดอลลาร์ دولار",
    "deg": r"grad grad?[ou]s degrés? градус\w* 度 ডিগ্রি डिग्री องศา درجة",
}
"""The words that follow a number, under an English word with the same effect: "or" doubts it, "plus" changes it."""
_TRANSLATABLE = re.compile("|".join(f"({_any_of(words)})" for words in _IN_ENGLISH.values()))


def in_english(words: str) -> str:
    """Translates the units, and the words that change a value, among the words that follow a number."""
    return _TRANSLATABLE.sub(lambda word: f" {list(_IN_ENGLISH)[(word.lastindex or 1) - 1]} ", words.strip())


def with_ascii_digits(text: str) -> str:
    """Returns the text with the digits, spaces and punctuation of every script in ASCII, and nothing invisible."""
    text = re.sub(r"，(?<=\d.)(?=\d{3}(?!\d))", ",", unicodedata.normalize("NFC", text))
    return text if text.isascii() else with_cjk_in_digits(re.sub(rf"(?![\0-\x7f{_MARKS}])[\W\d]", _in_ascii, text))


def _in_ascii(char: re.Match[str]) -> str:
    by_category = {"Nd": str(unicodedata.decimal(char[0], 0)), "Zs": " ", "Cf": ""}
    return by_category.get(unicodedata.category(char[0]), _PUNCTUATION.get(char[0], char[0]))
