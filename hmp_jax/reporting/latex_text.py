"""Converts any text to ASCII that pdfLaTeX typesets without additional packages."""

import unicodedata

_REPLACEMENTS = {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}",
    "*": "{*}", '"': r"\texttt{\char34}", "ß": r"{\ss}", "ø": r"{\o}", "Ø": r"{\O}", "æ": r"{\ae}",
    "Æ": r"{\AE}", "œ": r"{\oe}", "ł": r"{\l}", "Ł": r"{\L}", "ı": r"{\i}", "±": r"$\pm$",
    "×": r"$\times$", "°": r"$^\circ$", "–": "--", "—": "---", "’": "'", "−": "$-$",
} | {symbol: "\\" + symbol for symbol in "&%$#_{}"}  # fmt: skip
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)
_GREEK_NAMES = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi o pi rho varsigma "
    "sigma tau upsilon phi chi psi omega A B Gamma Delta E Z H Theta I K Lambda M N Xi O Pi P "
    "Sigma T Upsilon Phi X Psi Omega"
)
_REPLACEMENTS |= {
    letter: name if len(name) == 1 else f"$\\{name}$"
    for letter, name in zip(
        "αβγδεζηθικλμνξοπρςστυφχψωΑΒΓΔΕΖΗΘΙΚΛΜΝΞΟΠΡΣΤΥΦΧΨΩ", _GREEK_NAMES.split(), strict=True
    )
}


def _escape_character(character: str) -> str:
    base, *marks = list(unicodedata.normalize("NFD", character))
    text = _REPLACEMENTS.get(base, base)
    if not (text.isascii() and text.isprintable() and all(mark in _ACCENTS for mark in marks)):
        return f"{{[}}U+{ord(character):04X}{{]}}"  # other scripts need additional fonts
    if base.isascii():
        for mark in marks:
            text = f"\\{_ACCENTS[mark]}{{{text}}}"
    return text


def escape_latex(text: str) -> str:
    return "".join(map(_escape_character, " ".join(unicodedata.normalize("NFKC", text).split())))
