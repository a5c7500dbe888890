"""The parts of `check` that need no build."""

from xml.etree.ElementTree import fromstring

import pytest

from ilfate.formats.signatures import CANON, GenericInstance, NamedType
from ilfate.jit.methods import TracedMethod
from ilfate.managed.identity import MethodIdentity
from ilfate.queries.check.advice import csharp, keep_method
from ilfate.queries.check.stacks import is_invoked_by_reflection
from ilfate.queries.check.switches import differences

INVOKE = [
    "System.Reflection.MethodBaseInvoker::InvokeWithNoArgs",
    "System.Reflection.RuntimeMethodInfo::Invoke",
]


@pytest.mark.parametrize(
    ("frames", "expected"),
    [
        ([*INVOKE, "App::Main"], True),
        (["System.RuntimeMethodHandle::InvokeMethod", *INVOKE], True),
        (["dynamicClass::InvokeStub_App.Run", *INVOKE], True),
        (["System.RuntimeType::CreateInstanceDefaultCtor", "App::Main"], True),
        (["App::Run", *INVOKE], False),
        (["System.RuntimeType::CreateInstanceOfT", "System.Activator::CreateInstance"], False),
        ([*INVOKE, "System.Delegate::DynamicInvokeImpl"], False),
        (["System.Reflection.DispatchProxyGenerator::Invoke"], False),
        ([None, *INVOKE], False),
        ([], False),
    ],
)
def test_only_the_nearest_frames_show_reflection(frames, expected):
    stack = [frame and TracedMethod((*frame.split("::"), "void  ()")) for frame in frames]
    assert is_invoked_by_reflection(stack) is expected


def test_a_name_that_source_cannot_write_gets_only_a_descriptor():
    advice = keep_method(MethodIdentity('A"&B', "Ns.Outer+<>c", "<Run>b__0_0"), None)
    assert advice.attribute is None
    (assembly,) = fromstring(advice.descriptor)
    assert [element.attrib for element in assembly.iter()] == [
        {"fullname": 'A"&B'},
        {"fullname": "Ns.Outer/<>c"},
        {"name": "<Run>b__0_0"},
    ]


def test_each_nested_type_takes_its_own_arguments():
    nested = GenericInstance(NamedType("Ns.Outer`1+Inner`1"), (CANON, NamedType("System.Int32")))
    assert csharp(nested) == "Ns.Outer<object>.Inner<int>"


def test_switches_are_compared_with_their_defaults():
    events, invariant = "System.Diagnostics.Tracing.EventSource.IsSupported", "System.Globalization.Invariant"
    features = {events: "false", invariant: "false", "Own.Same": "true", "Own.Unset": "false"}
    found = differences({"Own.Same": "true", "System.GC.Server": "true"}, features)
    assert [(each.name, each.jit, each.image) for each in found] == [
        (events, "true", "false"),
        ("Own.Unset", None, "false"),
    ]
