"""Any type as a reply's schema, and a call's arguments built to a function's types."""

import enum
import gc
import subprocess
import sys
import unittest
import weakref
from dataclasses import dataclass, make_dataclass
from datetime import date, datetime
from decimal import Decimal
from functools import partial, update_wrapper
from pathlib import Path
from typing import Annotated, Generic, Literal, TypedDict, TypeVar

from adapter_schema import arguments_for, checker, describe_function, fit, schema_of

try:
    import annotated_types
    import pydantic
    from pydantic import Field
except ImportError:
    pydantic = None

T = TypeVar("T")


class Unit(enum.Enum):
    KG = "kg"


class Row(TypedDict):
    day: date


@dataclass
class Page(Generic[T]):
    items: list[T]


@dataclass
class Left:
    below: "Left | Right | date"


@dataclass
class Right:
    below: "Left | Right | date"


def taking(hint, *default):
    def tool(x): ...

    tool.__annotations__, tool.__defaults__ = {"x": hint}, default
    return tool


class Fitting(unittest.TestCase):
    def check(self, rows):
        """Each row alone, in a dataclass and as a parameter."""
        for hint, value, built, *unfitting in rows:
            holder, tool = make_dataclass("Holder", [("x", hint)]), taking(hint)
            with self.subTest(hint=hint):
                self.assertEqual(repr(fit(hint, value)), repr(built))
                self.assertEqual(repr(fit(holder, {"x": value}).x), repr(built))
                self.assertEqual(repr(arguments_for(tool, {"x": value})), repr({"x": built}))
                checker(schema_of(holder))
                for wrong in unfitting:
                    self.assertRaises(ValueError, fit, hint, wrong)
                    self.assertRaisesRegex(ValueError, r"\$\.x", arguments_for, tool, {"x": wrong})


class StandardTypes(Fitting):
    def test_each_type(self):
        self.check(
            [
                (list[Row], [{"day": "2031-05-06"}], [{"day": date(2031, 5, 6)}], [{"day": "soon"}], {}),
                (Literal["a", "b"], "b", "b", "c"),
                (Unit, "kg", Unit.KG, "KG"),
                (Unit | int, 3, 3, "3"),
                (datetime, "2031-05-06T07:08", datetime(2031, 5, 6, 7, 8), "next tuesday"),
                (Decimal, 19.99, Decimal("19.99"), "NaN", "1_0", True),
                (
                    Decimal,
                    10**20 + 1,
                    Decimal(10**20 + 1),
                    12345678901234567.89,
                    100000000000000000.01,
                    1 / 3,
                ),
                (Decimal, "0.10000000000000000001", Decimal("0.10000000000000000001"), " 1"),
                (Path, "a/b", Path("a/b"), 1),
                (Page[Unit], {"items": ["kg"]}, Page([Unit.KG]), {"items": [1]}),
                (Annotated[int, {"unhashable": 1}], 1, 1, ""),
            ]
        )

    def test_a_dict_is_checked(self):
        self.assertEqual(fit({"maximum": 3}, 3), 3)
        self.assertRaisesRegex(ValueError, r"\$: 4 is greater", fit, {"maximum": 3}, 4)

    def test_an_error_in_building_has_its_place(self):
        with self.assertRaisesRegex(ValueError, r"\$\.k\[1\]\.day: .*soon"):
            fit(dict[str, list[Row]], {"k": [{"day": "2031-05-06"}, {"day": "soon"}]})

    def test_equal_unions_keep_their_order(self):
        self.assertEqual(fit(date | str, "2031-05-06"), date(2031, 5, 6))
        self.assertEqual(fit(str | date, "2031-05-06"), "2031-05-06")

    def test_a_deep_failure_is_not_retried_for_each_member(self):
        value = "soon"
        for _ in range(40):
            value = {"below": value}
        self.assertRaisesRegex(ValueError, "soon", fit, Left, value)

    def test_a_look_alike_is_held_to_its_schema(self):
        class Lax:
            model_json_schema = staticmethod(lambda: {"maximum": 3})
            model_validate = staticmethod(str)

        self.check([(Lax, 3, "3", 4)])

    def test_pydantic_is_not_imported(self):
        program = "import sys, adapter_schema as s; s.fit(list[int], [1]); print('pydantic' in sys.modules)"
        printed = subprocess.check_output([sys.executable, "-c", program], cwd=Path(__file__).parents[2])
        self.assertEqual(printed.strip(), b"False")


class Partials(unittest.TestCase):
    def test_bound_arguments_are_hidden_and_cannot_be_set(self):
        def weigh(database, unit: Unit, user, count: int = 1):
            """Weigh it."""

        bound = partial(weigh, object(), user=7)
        for tool in (bound, update_wrapper(partial(bound), weigh)):
            name, description, schema = describe_function(tool)
            self.assertEqual(
                (name, description, [*schema["properties"]]), ("weigh", "Weigh it.", ["unit", "count"])
            )
            self.assertEqual(arguments_for(tool, {"unit": "kg"}), {"unit": Unit.KG})
            self.assertRaisesRegex(ValueError, "user", arguments_for, tool, {"unit": "kg", "user": 8})
        self.assertRaisesRegex(ValueError, "'user' has no type", describe_function, partial(weigh, 1))

    def test_nothing_is_kept_alive(self):
        class Store:
            def find(self, key: str): ...

        store, tool = Store(), taking(int)
        describe_function(store.find), describe_function(tool)
        references = weakref.ref(store), weakref.ref(tool)
        del store, tool
        gc.collect()
        self.assertEqual([reference() for reference in references], [None, None])


@unittest.skipUnless(pydantic, "pydantic is not installed")
class Pydantic(Fitting):
    def test_a_model_is_judged_by_its_own_validator(self):
        person = pydantic.create_model("Person", name=(str, Field(pattern=r"^\w+$")))
        value, built, wrong = {"name": "José"}, person(name="José"), {"name": "a b"}
        self.check(
            [
                (person, value, built, wrong),
                (list[person], [value], [built], [wrong]),
                (person | None, None, None, wrong),
                (person | Row, {"day": "2031-05-06"}, {"day": date(2031, 5, 6)}, wrong),
                (Annotated[list[person], Field(min_length=1)], [value], [built], []),
            ]
        )
        self.assertEqual(fit(pydantic.TypeAdapter(list[person]), [value]), [built])
        self.assertRaisesRegex(ValueError, r"\$\[1\]\.name: String should", fit, list[person], [value, wrong])

    def test_constraints(self):
        self.check(
            [
                (Annotated[int, Field(gt=0, le=100)], 100, 100, -5000, 101, True, "5"),
                (Annotated[int | None, Field(gt=0)], None, None, 0),
                (Annotated[float, Field(multiple_of=0.01)], 19.99, 19.99, 0.001),
                (Annotated[str, Field(pattern=r"^\w+$", max_length=4)], "José", "José", "a b", "Josée"),
                (Annotated[Decimal, Field(ge=0.1)], "0.1", Decimal("0.1"), "0.09", 0),
                (Annotated[Decimal, Field(decimal_places=1)], "0.1", Decimal("0.1"), "0.11"),
                (Annotated[date, Field(gt=date(2031, 1, 1))], "2031-01-02", date(2031, 1, 2), "2031-01-01"),
                (Annotated[str, annotated_types.Predicate(str.islower)], "a", "a", "A"),
                (Annotated[str, pydantic.AfterValidator(str.upper)], "a", "A", 1),
                (Annotated[int, Field(json_schema_extra={"maximum": 1})], 1, 1, 2),
                (Annotated[date, Field(examples=[date.min])], "0001-01-01", date.min, 1),
                (pydantic.conint(gt=1), 2, 2, 1),
                (pydantic.constr(to_lower=True, min_length=1), "A", "a", ""),
                (pydantic.HttpUrl, "http://a.test/", pydantic.HttpUrl("http://a.test/"), "a"),
                (pydantic.JsonValue, [1], [1]),
            ]
        )
        with self.assertRaisesRegex(ValueError, "cannot be enforced"):
            schema_of(Annotated[datetime, annotated_types.Timezone(None)])

    def test_field_defaults(self):
        def pay(
            amount: int = Field(gt=0, le=100, description="In euros."),
            tags: list[str] = Field(default_factory=list),  # noqa: B008
            source: str = Field("cash", alias="from"),
        ): ...

        schema = describe_function(pay)[2]
        amount = {"type": "integer", "exclusiveMinimum": 0, "maximum": 100, "description": "In euros."}
        self.assertEqual((schema["properties"]["amount"], schema["required"]), (amount, ["amount"]))
        self.assertEqual(arguments_for(pay, {"amount": 5}), {"amount": 5, "tags": [], "source": "cash"})
        self.assertEqual(arguments_for(pay, {"amount": 5, "from": "card"})["source"], "card")
        for wrong in ({"amount": -5000}, {}):
            self.assertRaisesRegex(ValueError, "amount", arguments_for, pay, wrong)

    def test_a_union_of_models_takes_the_best(self):
        cat = pydantic.create_model("Cat", kind=(Literal["cat"], "cat"), lives=(int, 9))
        dog = pydantic.create_model("Dog", kind=(Literal["dog"], "dog"), tricks=(int, 0))
        tagged = Annotated[cat | dog, Field(discriminator="kind")]
        self.check(
            [
                (cat | dog | None, {"tricks": 2}, dog(tricks=2), 1),
                (tagged, {"kind": "dog"}, dog(), {"tricks": 2}),
            ]
        )

    def test_a_pydantic_dataclass(self):
        @pydantic.dataclasses.dataclass
        class Dose:
            mg: int = Field(gt=0)

        self.check([(Dose, {"mg": 1}, Dose(1), {"mg": 0})])

    def test_definitions_of_one_name_stay_apart(self):
        first, second = (
            pydantic.create_model("Outer", inner=(pydantic.create_model("Inner", n=(kind, ...)), ...))
            for kind in (int, str)
        )
        self.assertEqual(list(schema_of(first).items()), list(first.model_json_schema().items()))
        problem = checker(schema_of(tuple[first, second]))
        self.assertIsNone(problem([{"inner": {"n": 1}}, {"inner": {"n": ""}}]))
        self.assertIsNotNone(problem([{"inner": {"n": 1}}, {"inner": {"n": 1}}]))
