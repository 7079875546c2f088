"""Node types for sale, from YAML, JSON or CSV. `docs/reference/size.md` is the reference."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal

from roost.formats.cluster_fields import Field
from roost.formats.cluster_file import NODE_KEYS, read_node_entry
from roost.formats.documents import Document, parse_documents
from roost.formats.sources import Source
from roost.formats.suggest import did_you_mean
from roost.formats.yaml_tree import Dialect
from roost.model import InputError, Origin
from roost.model.sizing import PRICE_UNIT, NodeType

MAX_TYPES = 100_000
_MOST_PRICE = 10**9
_NOT_FOR_TYPES = ("count", "state", "running", "url", "ip")
_KEYS = (*(key for key in NODE_KEYS if key not in _NOT_FOR_TYPES), "price", "zones", "max")
_REQUIRED = ("name", "price", "cpus", "memory")
_WORDS = ("name", "arch", "os", "role", "zone", "region")
_LISTS = ("zones", "taints")
_ROWS_ABOVE_THE_HEADER = 50
_HEAD = 2**14
_DIGITS = r"[0-9][0-9., '\u00a0\u202f\u2019]{0,40}|[.,][0-9]{1,40}"
_NUMBER = re.compile(rf"([-+]?)({_DIGITS})((?:e[-+]?[0-9][0-9]?)?)\s*([a-z]*)", re.IGNORECASE)
_STARTS_A_LIST = re.compile(r"""^[ \t{]*["']?(types|nodes|version)["']?\s*:""", re.MULTILINE)
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum):?", re.IGNORECASE)
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_QUALIFIED = re.compile(r"[\w-]+(\.[\w-]+)+/[\w.-]+")
_GROUPED = r"[1-9][0-9]{0,2}(?:MARK[0-9]{3})+"
_CURRENCY = re.compile(r"[$€£¥₹]|\b(?:USD|EUR|GBP|CHF)\b")


def read_types(sources: Iterable[Source]) -> list[NodeType]:
    return types_in([entry for source in sources for entry in _entries(source)])


def types_in(entries: Sequence[Field]) -> list[NodeType]:
    if len(entries) > MAX_TYPES:
        raise _too_many(entries[MAX_TYPES].origin())
    by_name: dict[str, list[NodeType]] = {}
    sold: dict[tuple[str, str], NodeType] = {}
    for entry in entries:
        new = _type_of(entry)
        alike = by_name.setdefault(name := new.node.name, [])
        rivals = [sold[name, zone] for zone in new.zones if (name, zone) in sold]
        rivals += [old for old in alike[:1] if not old.zones or not new.zones]
        if rivals:
            raise entry.error(
                f"`{name}` is listed twice, so its price is ambiguous. The first is at "
                f"{rivals[0].node.origin.place}. Rename one, or give each its own `zones`."
            )
        alike.append(new)
        sold |= {(name, zone): new for zone in new.zones}
    return [each for alike in by_name.values() for each in alike]


def _too_many(origin: Origin) -> InputError:
    return InputError(origin, f"There can be at most {MAX_TYPES:,} types.")


def _entries(source: Source) -> list[Field]:
    is_named_so = source.file.lower().endswith((".yaml", ".yml", ".json"))
    if not is_named_so and not _STARTS_A_LIST.search(source.text[:_HEAD]):
        return _Table(source).entries()
    entries = []
    for document in parse_documents(source, Dialect.ROOST):
        if not isinstance(document.data, dict):
            raise InputError(
                Origin("", source.file, document.origin().line or 1),
                "A types file has a list under `types:`.",
            )
        (top := Field(document, (), document.data)).allow_only(("types", "version"))
        top["version"].whole_number(default=1, least=1, most=1)
        entries += top["types"].items("- {name: small, price: 1, cpus: 2, memory: 4GiB}")
    if not entries:
        raise InputError(Origin("", source.file, 1), "There is no type. List some under `types:`.")
    return entries


def _type_of(entry: Field) -> NodeType:
    entry.allow_only(_KEYS, "name: small")
    listed = entry["zones"]
    zones = (
        [z.text() for z in listed.items("[a, b]")]
        if isinstance(listed.value, list)
        else _split(listed.text())
    )
    stated = {
        key: value for key, value in entry.mapping().items() if key in NODE_KEYS and key != "zone"
    }
    node = read_node_entry(Field(entry.document, entry.path, stated))
    if _CONTROL.search(node.name):
        raise entry["name"].error(f"The name {node.name!r} has a control character. Remove it.")
    most = entry["max"].whole_number(default=0) if entry["max"].text() else None
    return NodeType(node, _price(entry), tuple(filter(None, (*zones, entry["zone"].text()))), most)


def _price(entry: Field) -> int:
    field = entry["price"]
    if not (text := field.text()):
        raise field.error(f"`{entry['name'].text()}` has no price.")
    if not re.fullmatch(
        r"[-+]?([0-9]{1,40}\.?[0-9]{0,40}|\.[0-9]{1,40})([eE][-+]?[0-9]{1,2})?", text
    ):
        raise field.error(f"`{text}` is not a price; write it like 0.17 or 1250.")
    if (price := Decimal(text)) < 0:
        raise field.error(f"The price `{text}` is below zero.")
    if price > _MOST_PRICE:
        raise field.error(f"A price can be at most {_MOST_PRICE:,}. Use a larger unit.")
    if price and price * PRICE_UNIT < 1000:
        raise field.error(f"The price `{text}` is below a millionth. Use a smaller unit.")
    return round(price * PRICE_UNIT)


def _split(text: str) -> list[str]:
    return re.findall(r"[^\s,;|]+", text)


class _Row(Document):
    """All its values are on one line."""

    __slots__ = ("_number",)

    def __init__(self, file: str, number: int) -> None:
        super().__init__(file, None)
        self._number = number

    def line(self, path: Sequence[str | int] = ()) -> int:
        return self._number


class _Table:
    """A spreadsheet's export: with any usual separator, and perhaps with a title and empty rows."""

    def __init__(self, source: Source) -> None:
        self._file, self._text = source.file, source.text
        self._currency = ""
        heads = (each for separator in ",;\t|" if (each := self._from_the_header(separator)))
        if (found := next(heads, None)) is None:
            raise InputError(
                Origin("", source.file, 1),
                "No row has the headings `name` and `price`. A types file is CSV with those, "
                "`cpus` and `memory`, or YAML or JSON with a list `types:`.",
            )
        self._separator, (self._header_line, header), self._rows = found
        self._columns = self._keys(header)

    def _read(self, separator: str) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(io.StringIO(self._text), delimiter=separator, skipinitialspace=True)
        line = 1
        try:
            for cells in reader:
                if any(each.strip() for each in cells) and not cells[0].startswith(("#", "```")):
                    yield line, [each.strip() for each in cells]
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                Origin("", self._file, line), f"This row can't be read: {error}."
            ) from None

    def _from_the_header(
        self, separator: str
    ) -> tuple[str, tuple[int, list[str]], Iterator[tuple[int, list[str]]]] | None:
        rows = self._read(separator)
        for row, _ in zip(rows, range(_ROWS_ABOVE_THE_HEADER), strict=False):
            if {"name", "price"} <= {each.lower() for each in row[1]}:
                return separator, row, rows
        return None

    def _keys(self, header: Sequence[str]) -> list[str]:
        """Where `name` has capitals, so have labels and resources that had none."""
        known, origin = (*_KEYS, "pods"), Origin("", self._file, self._header_line)
        is_recased = "name" not in header
        keys = [each.lower() if is_recased or each.lower() in known else each for each in header]
        for key in _REQUIRED:
            if key not in keys:
                hint = did_you_mean(key, keys).replace("Did you mean", "Is it")
                raise InputError(origin, f"There is no column `{key}`.{hint}")
        for key, count in Counter(keys).items():
            if key and count > 1:
                raise InputError(origin, f"There are two columns `{key}`, so it is ambiguous.")
        return keys

    def entries(self) -> list[Field]:
        rows: list[tuple[int, dict[str, str]]] = []
        for line, cells in self._rows:
            if len(rows) == MAX_TYPES:
                raise _too_many(Origin("", self._file, line))
            if any(cells[len(self._columns) :]):
                raise InputError(
                    Origin("", self._file, line),
                    "This row has more cells than there are headings. Put a value that has "
                    f"`{self._separator}` in it, such as a price, in double quotes.",
                )
            if [each.lower() for each in cells[: len(self._columns)]] != [
                k.lower() for k in self._columns
            ]:
                rows.append(
                    (line, {k: v for k, v in zip(self._columns, cells, strict=False) if k and v})
                )
        rows = [(line, row) for line, row in rows if not _TOTAL.fullmatch(row.get("name", ""))]
        if not rows:
            raise InputError(
                Origin("", self._file, self._header_line), "There is no type under the headings."
            )
        numbers = (v for _, row in rows for k, v in row.items() if k in _REQUIRED[1:])
        self._decimal_marks = set(filter(None, map(_sure_decimal_mark, numbers)))
        return [self._entry(_Row(self._file, line), row) for line, row in rows]

    def _entry(self, row: _Row, cells: dict[str, str]) -> Field:
        entry: dict[str, object] = {}
        labels, resources = dict[str, str](), dict[str, str]()
        for key, text in cells.items():
            if key.lower().startswith("label:"):
                labels[key[len("label:") :].strip()] = text
            elif key in _WORDS or key in _LISTS:
                entry[key] = text if key in _WORDS else _split(text)
            elif key in (*_REQUIRED, "max"):
                entry[key] = self._number(row, key, text)
            elif _is_resource(key, text):
                resources[key] = self._number(row, key, text)
        for key in ("cpus", "memory") if "name" in entry and "price" in entry else ():
            if key not in entry:  # It would have no limit, and so be the best buy.
                raise InputError(row.origin(), f"`{entry['name']}` has no `{key}`.")
        return Field(row, ("types", 0), entry | {"labels": labels, "resources": resources})

    def _number(self, row: _Row, key: str, text: str) -> str:
        """With a decimal point and no grouping. What is no number is left to be refused."""
        if key == "price" and (sign := _CURRENCY.search(text)):
            if self._currency not in ("", sign[0]):
                raise InputError(
                    row.origin(), f"`{text}` is in another currency than {self._currency}."
                )
            self._currency, text = sign[0], _CURRENCY.sub("", text).strip()
        if (found := _NUMBER.fullmatch(text)) is None:
            return text
        digits = re.sub(r"[^0-9.,]", "", found[2])
        mark = _sure_decimal_mark(digits)
        if not mark and re.search("[.,]", digits):
            marks = self._decimal_marks or (
                {"."} if self._separator == "," and "," not in digits else set()
            )
            if len(marks) != 1:
                plain, whole = digits.replace(",", "."), re.sub("[.,]", "", digits)
                raise InputError(
                    row.origin(), f"The {key} `{text}` is ambiguous. Write {plain}0 or {whole}."
                )
            (mark,) = marks
        grouping = "." if mark == "," else ","
        whole, point, fraction = digits.partition(mark or ".")
        if grouping in whole and not re.fullmatch(
            _GROUPED.replace("MARK", re.escape(grouping)), whole
        ):
            return text
        number = whole.replace(grouping, "") + "." * bool(point) + fraction
        return f"{found[1]}{number}{found[3]}{found[4]}"


def _is_resource(heading: str, text: str) -> bool:
    """Or else a note, as `Network Gbps`, `price/month` and a bare fraction are."""
    if heading == "pods" or _QUALIFIED.fullmatch(heading):
        return True
    if re.search(r"[^\w.-]", heading) or not (number := _NUMBER.fullmatch(text)):
        return False
    mark = _sure_decimal_mark(number[2])
    has_fraction = mark and mark in number[2] and number[2].rpartition(mark)[2].strip("0 ")
    return bool(number[4]) or not has_fraction


def _sure_decimal_mark(text: str) -> str:
    """Or "" where it has none, or might as well be grouping thousands, as in 1,234."""
    digits = re.sub(r"[^0-9.,]", "", text)
    marks = re.findall("[.,]", digits)
    if not marks or (len(marks) == 1 and re.fullmatch(_GROUPED.replace("MARK", "[.,]"), digits)):
        return ""
    is_grouping = len(marks) > 1 and len(set(marks)) == 1
    return {".": ",", ",": "."}[marks[-1]] if is_grouping else str(marks[-1])
