"""Making shapes, and putting arguments in place of their variables."""

from ilfate.calls.nodes import Shape, Shapes, TypeNode

VECTOR = "[]"
_MAX_DEPTH = 24


class ShapeTable:
    """`unknown` stands for any type. Whatever is nested too deeply becomes it, so expansion always ends."""

    def __init__(self) -> None:
        self.unknown = Shape("?", is_vague=True)
        self._shapes: dict[tuple[TypeNode | str, Shapes], Shape] = {}
        self._variables: dict[tuple[bool, int], Shape] = {}

    def make(self, head: TypeNode | str, arguments: Shapes = ()) -> Shape:
        shape = self._shapes.get((head, arguments))
        if shape is None:
            shape = Shape(head, arguments, None if isinstance(head, str) else head)
            for argument in arguments:
                shape.depth = max(shape.depth, argument.depth + 1)
                shape.has_variables |= argument.has_variables
                shape.is_vague |= argument.is_vague
            if shape.depth > _MAX_DEPTH:
                shape = self.vague(head, len(arguments))
            self._shapes[head, arguments] = shape
        return shape

    def vague(self, head: TypeNode | str, arity: int) -> Shape:
        """Return a generic type with unknown arguments."""
        return self.make(head, (self.unknown,) * arity)

    def variable(self, of_method: bool, index: int) -> Shape:
        key = of_method, index
        if key not in self._variables:
            self._variables[key] = Shape("!", has_variables=True, variable=key)
        return self._variables[key]

    def substitute(self, shape: Shape, arguments: Shapes) -> Shape:
        """Return `shape` with a type's arguments for its `!n`. A method's variables stay."""
        if not shape.has_variables:
            return shape
        if shape.variable is not None:
            of_method, index = shape.variable
            return shape if of_method else arguments[index] if index < len(arguments) else self.unknown
        found = shape.substitutions.get(arguments)
        if found is None:
            inner = tuple([self.substitute(argument, arguments) for argument in shape.arguments])
            found = shape.substitutions[arguments] = self.make(shape.head, inner)
        return found

    def erase(self, shape: Shape) -> Shape:
        """Return `shape` with `unknown` for every variable."""
        if not shape.has_variables:
            return shape
        if shape.erased is None:
            inner = tuple([self.erase(argument) for argument in shape.arguments])
            shape.erased = self.unknown if shape.variable else self.make(shape.head, inner)
        return shape.erased
