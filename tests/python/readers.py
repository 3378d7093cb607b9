"""Ways to reach a number. Each returns a function that reads 1, and one that makes it read 2."""

import contextvars
import ctypes
import dataclasses
import functools
import operator
import sys
import threading
import weakref
from collections import OrderedDict, deque, namedtuple
from types import MappingProxyType, SimpleNamespace

import numpy

SCALE = 1.0


class Slotted:
    __slots__ = ("scale",)


class Settings:
    shared = 1.0

    def __init__(self):
        self.inner = SimpleNamespace(scale=1.0)

    @property
    def through(self):
        return self.inner


def reading_a_global(monkeypatch):
    monkeypatch.setattr(sys.modules[__name__], "SCALE", 1.0)
    return lambda: SCALE, lambda: monkeypatch.setattr(sys.modules[__name__], "SCALE", 2.0)


def reading_a_cell(_):
    scale = 1.0

    def change():
        nonlocal scale
        scale = 2.0

    return lambda: sum(scale for _ in range(1)), change


def reading_a_class(monkeypatch):
    monkeypatch.setattr(Settings, "shared", 1.0)
    made = Settings()
    return lambda: made.shared, lambda: setattr(Settings, "shared", 2.0)


def reading_a_shadowed_class_attribute(_):
    made = Settings()
    return lambda: made.shared, lambda: setattr(made, "shared", 2.0)


def reading_a_property(_):
    made = Settings()
    return lambda: made.through.scale, lambda: setattr(made.inner, "scale", 2.0)


def reading_a_slot(_):
    made = Slotted()
    made.scale = 1.0
    return lambda: made.scale, lambda: setattr(made, "scale", 2.0)


def reading_a_missing_attribute(_):
    made = Settings()
    return lambda: getattr(made, "late", 1.0), lambda: setattr(made, "late", 2.0)


def reading_a_missing_key(_):
    table = {}
    return lambda: table.get("scale", 1.0), lambda: table.update(scale=2.0)


def reading_a_computed_key(_):
    table = {"a1": {"b": 1.0}}
    return lambda: table["a" + str(1)]["b"], lambda: table["a1"].update(b=2.0)


def reading_an_item_of_a_call(_):
    items = [SimpleNamespace(scale=1.0)]
    return lambda: next(iter(items)).scale, lambda: setattr(items[0], "scale", 2.0)


def reading_a_deque(_):
    items = deque([1.0], maxlen=1)
    return lambda: sum(items), lambda: items.append(2.0)


def reading_a_set(_):
    flags = {"a"}
    return lambda: 1.0 + ("b" in flags), lambda: (flags.clear(), flags.add("b"))


def reading_an_array(_):
    array = numpy.ones(2)
    return lambda: float(array[0]), lambda: array.fill(2)


def reading_through_a_partial(_):
    made = SimpleNamespace(scale=1.0)
    return functools.partial(lambda it: it.scale, made), lambda: setattr(made, "scale", 2.0)


def reading_a_thread_local(_):
    local = threading.local()
    local.scale = 1.0
    return lambda: local.scale, lambda: setattr(local, "scale", 2.0)


def reading_the_environment(monkeypatch):
    import os

    monkeypatch.setenv("SCALE", "1")
    return lambda: float(os.environ["SCALE"]), lambda: monkeypatch.setenv("SCALE", "2")


def reading_a_dict_that_only_a_partial_holds(_):
    table = {"scale": 1.0}
    return functools.partial(lambda it: it["scale"], table), lambda: table.update(scale=2.0)


def reading_an_array_that_is_a_default(_):
    array = numpy.ones(1)
    return lambda it=array: float(it[0]), lambda: array.fill(2)


def reading_a_partials_keywords(_):
    read = functools.partial(lambda scale: scale, scale=1.0)
    return read, lambda: read.keywords.update(scale=2.0)


def reading_an_item_as_an_attribute(_):
    table = type("Dotted", (dict,), {"__getattr__": dict.get})(scale=1.0)
    return lambda: table.scale, lambda: table.update(scale=2.0)


def reading_a_dict_that_is_its_own_attributes(_):
    table = type("Easy", (dict,), {})(scale=1.0)
    table.__dict__ = table
    return lambda: table.scale, lambda: table.update(scale=2.0)


def reading_through_a_named_tuple(_):
    pair = namedtuple("Pair", "inner")(SimpleNamespace(scale=1.0))
    return lambda: pair.inner.scale, lambda: setattr(pair.inner, "scale", 2.0)


def reading_through_the_class(monkeypatch):
    made = Settings()
    return lambda: made.__class__.shared, lambda: monkeypatch.setattr(Settings, "shared", 2.0)


def reading_through_a_weak_reference(_):
    reference = weakref.ref(made := Settings())
    return lambda: reference().shared, lambda: setattr(made, "shared", 2.0)


def reading_through_a_proxy(_):
    proxy = weakref.proxy(made := Settings())
    return lambda: proxy.shared, lambda: setattr(made, "shared", 2.0)


def reading_a_cached_object(_):
    get = functools.cache(lambda: Settings())
    return lambda: get().shared, lambda: setattr(get(), "shared", 2.0)


def reading_a_cached_dict(_):
    get = functools.cache(lambda: {"scale": 1.0})
    return lambda: get()["scale"], lambda: get().update(scale=2.0)


def reading_a_cache_that_is_cleared(_):
    values = [1.0, 2.0]
    get = functools.lru_cache(lambda: values.pop(0))
    return get, get.cache_clear


def reading_an_import(monkeypatch):
    def read():
        from readers import SCALE as scale

        return scale

    return read, lambda: monkeypatch.setattr(sys.modules[__name__], "SCALE", 2.0)


def reading_a_name_that_is_built(_):
    made, part = SimpleNamespace(loss_scale=1.0), "loss"
    return lambda: getattr(made, f"{part}_scale"), lambda: setattr(made, "loss_scale", 2.0)


def reading_over_several_lines(_):
    made = Settings()

    def read():
        return getattr(
            made,
            "late",
            1.0,
        )

    return read, lambda: setattr(made, "late", 2.0)


def reading_a_result_on_a_later_line(_):
    made = Settings()

    def get(_):
        return made

    def read():
        return get(
            None,
        ).shared

    return read, lambda: setattr(made, "shared", 2.0)


def reading_a_list_inside_a_dict(_):
    table = {"scales": [1.0]}
    return lambda: sum(map(sum, table.values())), lambda: table["scales"].append(1.0)


def reading_the_order_of_a_dict(_):
    table = OrderedDict(a=1.0, b=2.0)
    return lambda: next(iter(table.values())), lambda: table.move_to_end("a")


def reading_a_context_variable(_):
    variable = contextvars.ContextVar("scale", default=1.0)
    return lambda: variable.get(), lambda: variable.set(2.0)


def reading_shared_memory(_):
    number = ctypes.c_double(1)
    return lambda: number.value, lambda: setattr(number, "value", 2)


def reading_a_getter(_):
    made, get = Settings(), operator.attrgetter("inner.scale")
    return lambda: get(made), lambda: setattr(made.inner, "scale", 2.0)


def reading_items_through_getters(_):
    rows = [{"scale": 1.0}]
    return lambda: sum(map(operator.itemgetter("scale"), rows)), lambda: rows[0].update(scale=2.0)


def reading_a_dotted_name(_):
    made = Settings()

    def read():
        return functools.reduce(getattr, "inner.scale".split("."), made)  # noqa: SIM905

    return read, lambda: setattr(made.inner, "scale", 2.0)


def reading_a_name_that_is_formatted(_):
    made, pattern = SimpleNamespace(scale_0=1.0), "SCALE_{}"
    return lambda: getattr(made, pattern.format(0).lower()), lambda: setattr(made, "scale_0", 2.0)


def reading_a_name_that_a_call_gives(_):
    made, name = Settings(), lambda: "late"
    return lambda: getattr(made, name(), 1.0), lambda: setattr(made, "late", 2.0)


def reading_by_name_from_a_result(_):
    made, get = Settings(), lambda: made
    return lambda: getattr(get(), "inner", None).scale, lambda: setattr(made.inner, "scale", 2.0)


def reading_the_variables_of_a_result(_):
    made, get = SimpleNamespace(scale=1.0), lambda: made
    return lambda: vars(get())["scale"], lambda: setattr(made, "scale", 2.0)


def reading_a_class_pattern(_):
    made = SimpleNamespace(scale=1.0)

    def read():
        match made:
            case SimpleNamespace(scale=scale):
                return scale

    return read, lambda: setattr(made, "scale", 2.0)


def reading_a_positional_pattern(_):
    kind = dataclasses.make_dataclass("Scaled", ["scale"])
    made = kind(1.0)

    def read():
        match made:
            case kind(scale):
                return scale

    return read, lambda: setattr(made, "scale", 2.0)


def reading_a_mapping_pattern(_):
    table = {"loss": {"scale": 1.0}}

    def read():
        match table:
            case {"loss": {"scale": scale}}:
                return scale

    return read, lambda: table["loss"].update(scale=2.0)


def reading_the_table_of_globals(monkeypatch):
    return lambda: globals()["SCALE"], reading_a_global(monkeypatch)[1]


def reading_in_evaluated_code(monkeypatch):
    return lambda: eval("SCALE"), reading_a_global(monkeypatch)[1]


def reading_with_a_global_as_the_key(monkeypatch):
    return lambda: sys.modules[__name__].SCALE, reading_a_global(monkeypatch)[1]


def reading_with_an_attribute_as_the_key(_):
    table, made = {"a": {}}, SimpleNamespace(key="a")
    return lambda: 1.0 + ("b" in table[made.key]), lambda: table["a"].update(b=0)


def reading_with_a_call_as_the_key(_):
    table, number = {}, 0
    return lambda: table.get(str(number), 1.0), lambda: table.update({"0": 2.0})


def reading_a_variable_that_its_line_has_set(_):
    made = Settings()

    def read():
        it = Settings()
        return ((it := made.inner), it.scale)[1]

    return read, lambda: setattr(made.inner, "scale", 2.0)


def reading_a_view_of_a_dict(_):
    values = (table := {"scale": 1.0}).values()
    return lambda: sum(values), lambda: table.update(scale=2.0)


def reading_a_proxy_of_a_dict(_):
    proxy = MappingProxyType(table := {"scale": 1.0})
    return lambda: proxy["scale"], lambda: table.update(scale=2.0)


def reading_a_view_of_memory(_):
    view = memoryview(memory := bytearray([1]))
    return lambda: float(view[0]), lambda: memory.__setitem__(0, 2)


def family():
    class Base:
        factor = 1.0
        shown = property(lambda _: 1.0)

        def get(self):
            return 1.0

        def __call__(self):
            return 1.0

    class Derived(Base):
        factor = 0.0

        def inherited(self):
            return super().get() * super().factor

    return Base, Derived, Derived()


def reading_a_replaced_method(_):
    base, _, made = family()
    return lambda: made.get(), lambda: setattr(base, "get", lambda _: 2.0)


def reading_an_overridden_method(_):
    _, derived, made = family()
    return lambda: made.get(), lambda: setattr(derived, "get", lambda _: 2.0)


def reading_a_replaced_property(_):
    base, _, made = family()
    return lambda: made.shown, lambda: setattr(base, "shown", 2.0)


def reading_a_replaced_call(_):
    base, _, made = family()
    return lambda: made(), lambda: setattr(base, "__call__", lambda _: 2.0)


def reading_a_method_of_a_base(_):
    base, _, made = family()
    return made.inherited, lambda: setattr(base, "get", lambda _: 2.0)


def reading_a_value_of_a_base(_):
    base, _, made = family()
    return made.inherited, lambda: setattr(base, "factor", 2.0)


def reading_the_class_of_an_object(_):
    base, derived, made = family()
    return lambda: 2.0 - isinstance(made, derived), lambda: setattr(made, "__class__", base)


def reading_reloaded_code(_):
    base, _, made = family()
    return lambda: made.get(), lambda: setattr(base.get, "__code__", (lambda _: 2.0).__code__)
