"""Ways to reach a number. Each returns a function that reads 1, and one that makes it read 2."""

import contextvars
import ctypes
import functools
import sys
import threading
import weakref
from collections import OrderedDict, deque, namedtuple
from types import SimpleNamespace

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
