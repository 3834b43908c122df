"""Measure encoding detection on small generated tables: python benchmarks/encoding_detection.py.

A table stops if the answer is neither Unicode nor Windows-1252. Otherwise it is garbled, unless it
decodes to the original text. chardet and charset-normalizer are measured if they are installed.
"""

import codecs
import importlib
import importlib.util
import random
from collections import Counter
from collections.abc import Callable, Iterator

import bytesense

from regbench.datasets.readers.text import ENCODINGS, TRUSTED_ENCODINGS

# For each encoding and language: column names, and the levels of a category.
VOCABULARIES = [
    ("cp1252", "Größe|Höhe|Gebühr|Straße|Länge|Fläche (m²)|Preis (€)", "München|Köln|Süd|groß"),
    ("cp1252", "année|durée|coût|température|âge|Prix (€)", "Orléans|Besançon|élevé|Genève"),
    ("cp1252", "año|tamaño|población|Baños|área|¿Edad?|Nº", "Málaga|León|España|Sí"),
    ("cp1252", "população|preço|Salário|mês|Região", "São Paulo|Não|Goiânia|Conceição"),
    ("cp1252", "år|Størrelse|Län|Vægt|Försäljning", "Malmö|Århus|Tromsø|Växjö"),
    ("cp1252", "Temp (°C)|µg/m³|Price (£)|Owner’s age|± error", "Café|Men’s|£10–£20|20°C"),
    ("gbk", "面积|价格|年龄|收入|房屋面积|楼层|销量|温度", "北京|上海|广州|深圳"),
    ("cp1251", "площадь|этаж|Цена|Рост|Возраст|вес|Доход", "Москва|Казань|север|юг"),
    ("cp1250", "Wysokość|Długość|Sprzedaż|Příjem|Počet|Věk", "Łódź|Gdańsk|Plzeň|Třebíč"),
    ("cp932", "面積|価格|年齢|売上|気温|身長|データ", "東京|大阪|名古屋|さいたま"),
    ("cp1253", "τιμή|ηλικία|βάρος|ύψος", "Αθήνα|Πάτρα|βόρεια"),
    ("cp1254", "yaş|değer|Şehir|İşçi", "İzmir|Muğla|Eskişehir"),
    ("cp949", "가격|면적|나이|온도", "서울|부산|대구"),
    ("cp1257", "ūgis|amžius|vērtība|kainą", "Rīga|Šiauliai|Klaipėda"),
]
WESTERN_CELL_TEMPLATES = ["£{}", "{} €", "{}\xa0€", "{} °C", "{} µm", "{} m²"]
UNICODE_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]
TABLES_PER_VOCABULARY = 50

type Detector = Callable[[bytes], str | None]


def generate_table(rng: random.Random, names: str, levels: str, template: str) -> str:
    """Return a numeric table with non-ASCII names, or with a column of non-ASCII levels."""
    name_count = rng.choice([0, 1, 3])
    header = [
        *rng.sample(["id", "price", "score", "y"], 2),
        *rng.sample(names.split("|"), name_count),
    ]
    rng.shuffle(header)
    rows = [[f"{rng.uniform(0, 99):.1f}" for _ in header] for _ in range(rng.choice([6, 30, 200]))]
    chosen_levels = [*rng.sample(levels.split("|"), 2), "other"]
    for index, row in enumerate(rows):
        row[-1] = template.format(row[-1])
        if not name_count:
            row[0] = chosen_levels[index % 3]
    delimiter = rng.choice(",;\t")
    return "".join(delimiter.join(row) + "\r\n" for row in [header, *rows])


def generate_corpus() -> Iterator[tuple[str, bytes, str]]:
    """Yield the group, the encoded content and the text of each table."""
    rng = random.Random(0)
    for encoding, names, levels in VOCABULARIES:
        for index in range(TABLES_PER_VOCABULARY):
            has_symbols = encoding == "cp1252" and index % 5 == 0
            template = rng.choice(WESTERN_CELL_TEMPLATES) if has_symbols else "{}"
            text = generate_table(rng, names, levels, template)
            yield encoding, text.encode(encoding), text
            if index < 10:
                yield "Unicode", text.encode(UNICODE_ENCODINGS[index % 5]), text


def create_detectors(encodings: list[str]) -> dict[str, Detector]:
    detectors: dict[str, Detector] = {
        "bytesense": lambda content: bytesense.from_bytes(content, cp_isolation=encodings).encoding
    }
    if importlib.util.find_spec("chardet"):
        detect = importlib.import_module("chardet").detect
        detectors["chardet"] = lambda content: detect(
            content, include_encodings=encodings, compat_names=False
        )["encoding"]
    if importlib.util.find_spec("charset_normalizer"):
        from_bytes = importlib.import_module("charset_normalizer").from_bytes
        detectors["charset-normalizer"] = lambda content: getattr(
            from_bytes(content, cp_isolation=encodings).best(), "encoding", None
        )
    return detectors


def classify_answer(encoding: str | None, content: bytes, text: str) -> str:
    if encoding is None or not codecs.lookup(encoding).name.startswith(TRUSTED_ENCODINGS):
        return "stopped"
    return "read" if content.decode(encoding, "replace").lstrip("\ufeff") == text else "garbled"


def main() -> None:
    corpus = list(generate_corpus())
    table_counts = Counter(group for group, _, _ in corpus)
    print(f"{'':28}", *(f"{group:>8}" for group in table_counts))
    print(f"{'tables':28}", *(f"{count:8}" for count in table_counts.values()))
    for name, detect in create_detectors(ENCODINGS).items():
        counts = Counter(
            (group, classify_answer(detect(content), content, text))
            for group, content, text in corpus
        )
        for outcome in ("read", "stopped", "garbled"):
            print(f"{f'{name}, {outcome}':28}", *(f"{counts[g, outcome]:8}" for g in table_counts))


if __name__ == "__main__":
    main()
