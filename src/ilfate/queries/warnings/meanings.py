"""What can go wrong behind a warning, and what fixes it."""

import re
from typing import NamedTuple


class Meaning(NamedTuple):
    risk: str
    fix: str


_LOST_DATA = "It finds your properties by reflection, so it may throw, or silently leave some out."
_KEEP = "Keep what it needs with [DynamicDependency]; 'ilfate check' prints the attribute."
# The first row that fits decides. A pattern is tried on the code, and then what the user's line calls.
_MEANINGS = {
    r"System\.Text\.Json.*JsonStringEnumConverter": Meaning(
        "It makes a converter for each enum at run time, for which there may be no code.",
        "Use JsonStringEnumConverter<TEnum>, or UseStringEnumConverter on a JsonSerializerContext.",
    ),
    r"System\.(Text|Net\.Http)\.Json": Meaning(
        _LOST_DATA, "Declare a JsonSerializerContext for these types, and pass it to the call."
    ),
    r"Newtonsoft\.Json": Meaning(_LOST_DATA, "Move to System.Text.Json with a JsonSerializerContext."),
    r"ConfigurationBinder|Options\w*ConfigurationExtensions|OptionsConfiguration": Meaning(
        _LOST_DATA, "Set EnableConfigurationBindingGenerator=true, and bind a type that is named at the call."
    ),
    r"XmlSerializer|DataContract\w*Serializer": Meaning(
        _LOST_DATA, "Use XmlReader and XmlWriter, or XDocument."
    ),
    r"DataAnnotations\.Validator": Meaning(
        _LOST_DATA, "Use a generated [OptionsValidator], or check in code."
    ),
    r"Microsoft\.CSharp|CallSite": Meaning(
        "'dynamic' looks members up at run time, and they may be gone.", "Use an interface or a cast."
    ),
    r"^IL305.*System\.Enum": Meaning(
        "It needs an array of the enum, for which there may be no code.",
        "Use Enum.GetValues<TEnum>(), or GetValuesAsUnderlyingType.",
    ),
    r"^IL305.*InteropServices\.Marshal": Meaning(
        "The struct may have no marshalling data, and then it throws.",
        "Use the generic overload, as in SizeOf<T>().",
    ),
    r"^IL305.*(Reflection\.Emit|DispatchProxy)": Meaning(
        "Native AOT cannot make code at run time, so it throws.",
        "Write or generate the code, or guard it with RuntimeFeature.IsDynamicCodeSupported.",
    ),
    r"^IL300": Meaning(
        "Assemblies have no files here, so it gives an empty path or throws.", "Use AppContext.BaseDirectory."
    ),
    r"^IL(2104|3053)": Meaning("This is only a summary.", "'ilfate publish' keeps the warnings behind it."),
    r"^IL3054": Meaning(
        "A generic nests without end, and throws past a depth.", "Break the recursion of its types."
    ),
    r"^IL(305|2055|2060)": Meaning(
        "It makes a generic or an array type at run time, and throws for a value type that has no code.",
        "Name each instantiation in code, or use reference types.",
    ),
    r"^IL(2057|2096|2032)": Meaning(
        "A type that only a string names may be gone.",
        "Use typeof or a literal name, or keep it with [DynamicDependency].",
    ),
    r"^IL20(6[2-9]|[78].|9[0-5])": Meaning(
        "It reflects on a type that the compiler cannot work out, whose members may be gone.",
        "Put [DynamicallyAccessedMembers] on the parameter or field that the type comes from.",
    ),
    "": Meaning("It may need code that nothing else uses, and that was removed.", _KEEP),
}
_PACKAGE = "Look for a version or a library that is AOT-compatible. Until then, test with 'ilfate check'."


def meaning_of(code: str, uses: str | None, *, is_own: bool) -> Meaning:
    """Advice to edit the warned code is of no use where that is a package's."""
    pattern = next(each for each in _MEANINGS if re.search(each, f"{code} {uses or ''}"))
    found = _MEANINGS[pattern]
    return (
        found
        if is_own or pattern[:1] not in ("^", "") or code in ("IL2104", "IL3053")
        else found._replace(fix=_PACKAGE)
    )
