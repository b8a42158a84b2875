"""Schemas from Python types and functions, and values built from them."""

from __future__ import annotations

import enum
import unittest
from collections import OrderedDict, deque
from collections.abc import Collection, Mapping, MutableMapping, Sequence, Set
from dataclasses import InitVar, dataclass, field, make_dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from ipaddress import IPv4Address
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, NewType, NotRequired, TypedDict
from uuid import UUID

from adapter_schema import arguments_for, build, checker, describe_function, fit, schema_of

try:
    import pydantic
except ImportError:
    pydantic = None

UserId = NewType("UserId", int)


class Colour(enum.Enum):
    RED = "red"


@dataclass(frozen=True)
class Point:
    x: int
    y: float = 0.0


class Level(enum.IntEnum):
    LOW = 1


class Span(NamedTuple):
    colour: Colour
    inner: Span | None = None


class Brush:
    class Size(enum.Enum):
        FINE = "fine"

    def paint(self, size: Size): ...


class Options(TypedDict):
    colour: Colour
    depth: NotRequired[int]


@dataclass
class Sum:
    terms: list[Sum | Product | int]
    kind: Literal["sum"]


@dataclass
class Product:
    terms: list[Sum | Product | int]
    kind: Literal["product"]


def holding(hint):
    return make_dataclass("Holder", [("item", hint)])


class Dataclasses(unittest.TestCase):
    def test_a_dict_passes_through(self):
        schema, value = {"type": "array"}, [1.0]
        self.assertIs(schema_of(schema), schema)
        self.assertIs(build(schema, value), value)

    def test_a_dict_that_is_no_schema_is_refused_since_anything_would_fit(self):
        person = {"type": "object", "required": ["name"]}
        for source, advice in [
            ({"name": "person", "strict": True, "schema": person}, 'under "schema"'),
            ({"name": "string", "age": "integer"}, 'under "properties"'),
            ({"city": {"type": "string"}}, 'under "properties"'),
            ({"title": {"type": "string"}}, 'under "properties"'),
            ({"minLenght": 1}, 'write "minLength"'),
        ]:
            with self.subTest(source), self.assertRaisesRegex(ValueError, advice):
                schema_of(source)
        for source in ({}, {"title": "Any", "$comment": "", "x-by": 1}, person | {"self": {}}):
            self.assertIs(schema_of(source), source)

    def test_other_sources_are_refused(self):
        for source in (None, "{}", bytes, Point(1), [Point], 3):
            self.assertRaises(ValueError, schema_of, source)

    def test_nested_types_are_inlined(self):
        point = {
            "type": "object",
            "properties": {"x": {"type": "integer"}, "y": {"type": "number"}},
            "required": ["x"],
            "additionalProperties": False,
        }
        schema = schema_of(holding(Annotated[Point, "Where"]))
        self.assertEqual(schema["properties"]["item"], point | {"description": "Where"})
        schema_of(Point)["required"].clear()
        self.assertEqual(schema_of(Point), point)

    def test_each_type(self):
        for hint, value, built, unfitting in [
            (int, 3.0, 3, 3.5),
            (int, 1e23, 10**23, True),
            (float, 3, 3.0, 10**400),
            (UserId, 4.0, 4, "4"),
            (None, None, None, 0),
            (Colour, "red", Colour.RED, "RED"),
            (Literal[1, True, "a"], 1.0, 1, False),
            (Sequence[Point], [{"x": 1}], [Point(1)], [{"x": 1, "z": 1}]),
            (tuple[int, Colour], [1, "red"], (1, Colour.RED), [1]),
            (tuple[bool, ...], [True], (True,), [1]),
            (tuple[()], [], (), [1]),
            (tuple, [1, "a"], (1, "a"), {}),
            (set[int], [1], {1}, [1, 1.0]),
            (frozenset[Point], [{"x": 1}], frozenset({Point(1)}), [{}]),
            (Mapping[str, Colour], {"k": "red"}, {"k": Colour.RED}, {"k": 1}),
            (dict[str, Any], {"k": [1.0]}, {"k": [1.0]}, []),
            (Options, {"colour": "red"}, {"colour": Colour.RED}, {"depth": 1}),
            (Point | None, None, None, 1),
            (None | Point, {"x": 1}, Point(1), 1),
            (float | int, 3, 3, "3"),
            (int | float, 3.0, 3.0, True),
            (int | str, 3.0, 3, None),
            (date | str, "2031-05-06", date(2031, 5, 6), 1),
            (date | str, "soon", "soon", 1),
            (datetime, "2031-05-06T07:08:09", datetime(2031, 5, 6, 7, 8, 9), "noon"),
            (datetime, "2031-05-06t07:08z", datetime(2031, 5, 6, 7, 8, tzinfo=UTC), "2031-05-06-05:00"),
            (datetime, "2031-05-06 07:08", datetime(2031, 5, 6, 7, 8), "2031-05-06+01:00"),
            (datetime | date, "2031-05-06", date(2031, 5, 6), "noon"),
            (datetime | date, "2031-05-06T00:00", datetime(2031, 5, 6), 1),
            (timedelta, "P1W2DT3H4M5.000006S", timedelta(9, 11045, 6), "P1M"),
            (timedelta, "-PT90M", timedelta(minutes=-90), "PT"),
            (timedelta, "P0D", timedelta(0), "P999999999W"),
            (UUID, str(UUID(int=5)), UUID(int=5), "5"),
            (IPv4Address, "10.0.0.1", IPv4Address("10.0.0.1"), "10.0.0.256"),
            (Span, {"colour": "red", "inner": {"colour": "red"}}, Span(Colour.RED, Span(Colour.RED)), {}),
            (dict[int, str], {"-1": "a", "10": "b"}, {-1: "a", 10: "b"}, {"01": "a"}),
            (dict[UserId, object], {"1": [None]}, {1: [None]}, {"1_0": 1}),
            (dict[Colour, int], {"red": 1}, {Colour.RED: 1}, {"RED": 1}),
            (dict[Level, int], {"1": 1}, {Level.LOW: 1}, {"2": 1}),
            (dict[Literal["a", "b"], int], {"b": 1}, {"b": 1}, {"b": "1"}),
            (dict[date, int], {"2031-05-06": 1}, {date(2031, 5, 6): 1}, {"2031-05-06": 1, "20310506": 2}),
            (OrderedDict[str, int], {"a": 1}, OrderedDict(a=1), []),
            (MutableMapping[Any, int], {"a": 1}, {"a": 1}, []),
            (Collection[int], [1], [1], 1),
            (Set[int], [1], {1}, [1, 1]),
            (deque[int], [1], deque([1]), ["1"]),
        ]:
            with self.subTest(hint=hint):
                holder = holding(hint)
                self.assertEqual(repr(fit(holder, {"item": value}).item), repr(built))
                self.assertRaises(ValueError, fit, holder, {"item": unfitting})

    def test_a_wrong_text_is_told_the_form_that_is_wanted(self):
        with self.assertRaisesRegex(ValueError, r'\$\.item: "soon" is not a date, as YYYY-MM-DD$'):
            fit(holding(date), {"item": "soon"})

    def test_unsupported_types_name_the_field(self):
        for hint in (
            bytes,
            dict[float, str],
            dict[Point, str],
            list[complex],
            set[list[int]],
            Literal[b"x"],
            Annotated[complex, ""],
        ):
            with self.subTest(hint=hint), self.assertRaisesRegex(ValueError, r"Holder\.item"):
                schema_of(holding(hint))
        with self.assertRaisesRegex(ValueError, "Holder.*Missing.*top level"):
            schema_of(holding("Missing"))

    def test_fields_are_those_of_the_constructor(self):
        @dataclass
        class Order:
            limit: ClassVar[int] = 9
            count: InitVar[int]
            parts: list[Order] = field(default_factory=list)
            total: int = field(init=False)

            def __post_init__(self, count):
                self.total = 12 // count

        self.assertEqual(list(schema_of(Order)["properties"]), ["count", "parts"])
        self.assertEqual(fit(Order, {"count": 1, "parts": [{"count": 4}]}).parts[0].total, 3)
        with self.assertRaisesRegex(ValueError, "Order rejected.*by zero") as caught:
            fit(Order, {"count": 0})
        self.assertIsInstance(caught.exception.__cause__, ZeroDivisionError)

    def test_recursive_union_picks_each_member(self):
        value, built = 1, 1
        for cls, kind in [(Product, "product"), (Sum, "sum")] * 20:
            value, built = {"terms": [value], "kind": kind}, cls([built], kind)
        self.assertEqual(fit(Sum, value), built)
        self.assertEqual(schema_of(Sum)["type"], "object")


@unittest.skipUnless(pydantic, "pydantic is not installed")
class Pydantic(unittest.TestCase):
    def test_strict_model(self):
        cat = pydantic.create_model("Cat", kind=(Literal["cat"], ...))
        dog = pydantic.create_model("Dog", kind=(Literal["dog"], ...))
        visit = pydantic.create_model(
            "Visit",
            __config__={"strict": True},
            pet=(cat | dog, pydantic.Field(discriminator="kind")),
            day=(date, ...),
            room=(tuple[int, Colour], ...),
            fee=(Decimal, pydantic.Field(gt=0, max_digits=5, decimal_places=2)),
        )
        value = {"pet": {"kind": "dog"}, "day": "2031-05-06", "room": [1, "red"], "fee": "9.50"}
        built = fit(visit, value)
        self.assertEqual((type(built.pet), built.day, built.room), (dog, date(2031, 5, 6), (1, Colour.RED)))
        with self.assertRaisesRegex(ValueError, r"Visit rejected the value: \$\.day: "):
            fit(visit, value | {"day": "soon"})

    def test_read_only_keys_of_typing_extensions(self):
        from typing_extensions import ReadOnly

        keys = TypedDict("keys", {"a": ReadOnly[NotRequired[Colour]]})  # noqa: UP013
        self.assertEqual((fit(keys, {}), fit(keys, {"a": "red"})), ({}, {"a": Colour.RED}))

    def test_bound_on_a_union(self):
        problem = checker(schema_of(pydantic.create_model("Dose", mg=(int | float, pydantic.Field(gt=0)))))
        self.assertIsNone(problem({"mg": 0.5}))
        self.assertEqual(problem({"mg": 0}), "$.mg: 0 is not greater than 0")


class Functions(unittest.TestCase):
    def test_docstring_styles(self):
        def forecast(city: str, *, days: int = 1): ...

        for sections in (
            "Args:\n  city (str): A name,\n    as in: Oslo.\n  days: How many.\n\nReturns:\n  city: No.",
            "Args:\n    city:\n        A name, as in: Oslo.\n    days (int): How many.\n\nMore prose.",
            ":param str city: A name,\n  as in: Oslo.\n:type days: int\n:param days: How many.\n:return:",
            "Parameters\n---\ncity : str\n  A name,\n  as in: Oslo.\ndays\n  How many.\n"
            "\nReturns\n---\ncity\n  No.",
        ):
            with self.subTest(sections=sections):
                forecast.__doc__ = f"Look ahead.\n\nNote: metric.\n\n{sections}"
                name, description, schema = describe_function(forecast)
                self.assertEqual((name, description), ("forecast", "Look ahead.\n\nNote: metric."))
                notes = [member["description"] for member in schema["properties"].values()]
                self.assertEqual(notes, ["A name, as in: Oslo.", "How many."])
                self.assertEqual(schema["required"], ["city"])

    def test_bound_async_method(self):
        class Map:
            async def route(self, start: Point, end: Point) -> Unimported:  # noqa: F821
                """:param start: From here."""

        name, description, schema = describe_function(Map().route)
        self.assertEqual((name, description, schema["required"]), ("route", "", ["start", "end"]))
        self.assertEqual(schema["properties"]["end"], schema_of(Point))

    def test_a_method_may_name_a_class_inside_its_own(self):
        self.assertEqual(arguments_for(Brush().paint, {"size": "fine"}), {"size": Brush.Size.FINE})

    def test_refusals_name_the_parameters(self):
        def awkward(first: int, /, bare, *rest: int, **options: int): ...

        with self.assertRaisesRegex(ValueError, "'first'.*'bare'.*'rest'.*'options'"):
            describe_function(awkward)
        for function in (lambda: None, Point, "name"):
            self.assertRaises(ValueError, describe_function, function)
