"""The columns of every metadata table: ECMA-335 II.22, and the Portable PDB specification."""

from enum import IntEnum


class Table(IntEnum):
    """A table's number, which is also the top byte of its rows' tokens."""

    Module = 0x00
    TypeRef = 0x01
    TypeDef = 0x02
    FieldPtr = 0x03
    Field = 0x04
    MethodPtr = 0x05
    MethodDef = 0x06
    ParamPtr = 0x07
    Param = 0x08
    InterfaceImpl = 0x09
    MemberRef = 0x0A
    Constant = 0x0B
    CustomAttribute = 0x0C
    FieldMarshal = 0x0D
    DeclSecurity = 0x0E
    ClassLayout = 0x0F
    FieldLayout = 0x10
    StandAloneSig = 0x11
    EventMap = 0x12
    EventPtr = 0x13
    Event = 0x14
    PropertyMap = 0x15
    PropertyPtr = 0x16
    Property = 0x17
    MethodSemantics = 0x18
    MethodImpl = 0x19
    ModuleRef = 0x1A
    TypeSpec = 0x1B
    ImplMap = 0x1C
    FieldRVA = 0x1D
    EncLog = 0x1E
    EncMap = 0x1F
    Assembly = 0x20
    AssemblyProcessor = 0x21
    AssemblyOS = 0x22
    AssemblyRef = 0x23
    AssemblyRefProcessor = 0x24
    AssemblyRefOS = 0x25
    File = 0x26
    ExportedType = 0x27
    ManifestResource = 0x28
    NestedClass = 0x29
    GenericParam = 0x2A
    MethodSpec = 0x2B
    GenericParamConstraint = 0x2C
    Document = 0x30
    MethodDebugInformation = 0x31
    LocalScope = 0x32
    LocalVariable = 0x33
    LocalConstant = 0x34
    ImportScope = 0x35
    StateMachineMethod = 0x36
    CustomDebugInformation = 0x37


RID_MASK = 0xFFFFFF


def make_token(table: Table, rid: int) -> int:
    return table << 24 | rid


_ATTRIBUTE_PARENTS = (
    "MethodDef Field TypeRef TypeDef Param InterfaceImpl MemberRef Module DeclSecurity Property Event "
    "StandAloneSig ModuleRef TypeSpec Assembly AssemblyRef File ExportedType ManifestResource GenericParam "
    "GenericParamConstraint MethodSpec"
)
_DEBUG_PARENTS = "Document LocalScope LocalVariable LocalConstant ImportScope"

# II.24.2.6: the tables that a coded index can name, in tag order. A dash is an unused tag.
_CODED = {
    "TypeDefOrRef": "TypeDef TypeRef TypeSpec",
    "HasConstant": "Field Param Property",
    "HasCustomAttribute": _ATTRIBUTE_PARENTS,
    "HasFieldMarshal": "Field Param",
    "HasDeclSecurity": "TypeDef MethodDef Assembly",
    "MemberRefParent": "TypeDef TypeRef ModuleRef MethodDef TypeSpec",
    "HasSemantics": "Event Property",
    "MethodDefOrRef": "MethodDef MemberRef",
    "MemberForwarded": "Field MethodDef",
    "Implementation": "File AssemblyRef ExportedType",
    "CustomAttributeType": "- - MethodDef MemberRef -",
    "ResolutionScope": "Module ModuleRef AssemblyRef TypeRef",
    "TypeOrMethodDef": "TypeDef MethodDef",
    "HasCustomDebugInformation": f"{_ATTRIBUTE_PARENTS} {_DEBUG_PARENTS}",
}

# A column's kind is u2, u4, a heap, a table, `Table*` for the start of a run of rows, or a coded index.
_VERSION = "MajorVersion:u2 MinorVersion:u2 BuildNumber:u2 RevisionNumber:u2"
_COLUMNS = {
    Table.Module: "Generation:u2 Name:string Mvid:guid EncId:guid EncBaseId:guid",
    Table.TypeRef: "ResolutionScope:ResolutionScope Name:string Namespace:string",
    Table.TypeDef: (
        "Flags:u4 Name:string Namespace:string Extends:TypeDefOrRef FieldList:Field* MethodList:MethodDef*"
    ),
    Table.FieldPtr: "Field:Field",
    Table.Field: "Flags:u2 Name:string Signature:blob",
    Table.MethodPtr: "Method:MethodDef",
    Table.MethodDef: "RVA:u4 ImplFlags:u2 Flags:u2 Name:string Signature:blob ParamList:Param*",
    Table.ParamPtr: "Param:Param",
    Table.Param: "Flags:u2 Sequence:u2 Name:string",
    Table.InterfaceImpl: "Class:TypeDef Interface:TypeDefOrRef",
    Table.MemberRef: "Class:MemberRefParent Name:string Signature:blob",
    Table.Constant: "Type:u2 Parent:HasConstant Value:blob",
    Table.CustomAttribute: "Parent:HasCustomAttribute Type:CustomAttributeType Value:blob",
    Table.FieldMarshal: "Parent:HasFieldMarshal NativeType:blob",
    Table.DeclSecurity: "Action:u2 Parent:HasDeclSecurity PermissionSet:blob",
    Table.ClassLayout: "PackingSize:u2 ClassSize:u4 Parent:TypeDef",
    Table.FieldLayout: "Offset:u4 Field:Field",
    Table.StandAloneSig: "Signature:blob",
    Table.EventMap: "Parent:TypeDef EventList:Event*",
    Table.EventPtr: "Event:Event",
    Table.Event: "Flags:u2 Name:string EventType:TypeDefOrRef",
    Table.PropertyMap: "Parent:TypeDef PropertyList:Property*",
    Table.PropertyPtr: "Property:Property",
    Table.Property: "Flags:u2 Name:string Type:blob",
    Table.MethodSemantics: "Semantics:u2 Method:MethodDef Association:HasSemantics",
    Table.MethodImpl: "Class:TypeDef MethodBody:MethodDefOrRef MethodDeclaration:MethodDefOrRef",
    Table.ModuleRef: "Name:string",
    Table.TypeSpec: "Signature:blob",
    Table.ImplMap: "Flags:u2 MemberForwarded:MemberForwarded ImportName:string ImportScope:ModuleRef",
    Table.FieldRVA: "RVA:u4 Field:Field",
    Table.EncLog: "Token:u4 FuncCode:u4",
    Table.EncMap: "Token:u4",
    Table.Assembly: f"HashAlgId:u4 {_VERSION} Flags:u4 PublicKey:blob Name:string Culture:string",
    Table.AssemblyProcessor: "Processor:u4",
    Table.AssemblyOS: "Platform:u4 MajorVersion:u4 MinorVersion:u4",
    Table.AssemblyRef: f"{_VERSION} Flags:u4 PublicKeyOrToken:blob Name:string Culture:string HashValue:blob",
    Table.AssemblyRefProcessor: "Processor:u4 AssemblyRef:AssemblyRef",
    Table.AssemblyRefOS: "Platform:u4 MajorVersion:u4 MinorVersion:u4 AssemblyRef:AssemblyRef",
    Table.File: "Flags:u4 Name:string HashValue:blob",
    Table.ExportedType: "Flags:u4 TypeDefId:u4 Name:string Namespace:string Implementation:Implementation",
    Table.ManifestResource: "Offset:u4 Flags:u4 Name:string Implementation:Implementation",
    Table.NestedClass: "NestedClass:TypeDef EnclosingClass:TypeDef",
    Table.GenericParam: "Number:u2 Flags:u2 Owner:TypeOrMethodDef Name:string",
    Table.MethodSpec: "Method:MethodDefOrRef Instantiation:blob",
    Table.GenericParamConstraint: "Owner:GenericParam Constraint:TypeDefOrRef",
    Table.Document: "Name:blob HashAlgorithm:guid Hash:blob Language:guid",
    Table.MethodDebugInformation: "Document:Document SequencePoints:blob",
    Table.LocalScope: (
        "Method:MethodDef ImportScope:ImportScope VariableList:LocalVariable* ConstantList:LocalConstant* "
        "StartOffset:u4 Length:u4"
    ),
    Table.LocalVariable: "Attributes:u2 Index:u2 Name:string",
    Table.LocalConstant: "Name:string Signature:blob",
    Table.ImportScope: "Parent:ImportScope Imports:blob",
    Table.StateMachineMethod: "MoveNextMethod:MethodDef KickoffMethod:MethodDef",
    Table.CustomDebugInformation: "Parent:HasCustomDebugInformation Kind:guid Value:blob",
}

CODED_INDEXES: dict[str, tuple[Table | None, ...]] = {
    name: tuple(Table.__members__.get(table) for table in tables.split()) for name, tables in _CODED.items()
}
COLUMNS: dict[Table, dict[str, str]] = {
    table: dict(column.split(":") for column in columns.split()) for table, columns in _COLUMNS.items()
}


def tag_bits(kind: str) -> int:
    return (len(CODED_INDEXES[kind]) - 1).bit_length()
