"""The undocumented shapes in which cloudpickle takes functions and classes apart."""

import io

import cloudpickle

GAIN = 3


def reduced(value):
    return cloudpickle.Pickler(io.BytesIO()).reducer_override(value)


def test_a_function_is_made_from_its_code_and_a_namespace_and_then_given_its_globals():
    def function():
        return GAIN

    make, (code, namespace, *others), (_, slots), *_ = reduced(function)
    assert (code, slots["__globals__"]) == (function.__code__, {"GAIN": 3})
    assert make(code, namespace, *others).__globals__ is namespace


def test_a_class_is_made_as_a_skeleton_with_a_random_id_second_from_last():
    (make, one, *_), (_, other, *_) = (reduced(type("Made", (), {})) for _ in range(2))
    assert make.__name__.startswith("_make_skeleton")
    assert [a == b for a, b in zip(one, other, strict=True)][-3:] == [True, False, True]
