"""Generate docs/python.md from the public Python interface: `python -m scripts.python_reference`.

The script parses the source files, which keeps the comments on fields, and documents `Cluster`
without the `cluster` extra.
"""

import ast
import re
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from textwrap import dedent

ROOT = Path(__file__).parents[1]
OUTPUT_PATH = ROOT / "docs" / "python.md"
MAX_SIGNATURE_LINE_LENGTH = 100

# The classes and type aliases to document, by section title and module.
PUBLIC_NAMES = {
    "Entry points": {
        "threadwise.forum": ["Forum"],
        "threadwise.cluster.connection": ["Cluster"],
    },
    "Records": {"threadwise.records": ["Thread", "Answer", "Member", "Vote"]},
    "Results": {
        "threadwise.services.imports": ["ImportResult"],
        "threadwise.routing.results": ["Suggestions", "Expert", "Reason"],
        "threadwise.checking.results": ["QuestionClassification", "Verdict", "Evidence"],
        "threadwise.evaluation.report": ["EvaluationReport", "RankerMetrics", "CalibrationBin"],
        "threadwise.evaluation.bootstrap": ["Estimate"],
    },
    "Errors": {
        "threadwise.errors": [
            "ThreadwiseError",
            "InputError",
            "NotFoundError",
            "BusyError",
            "CorruptDatabaseError",
            "CorruptModelError",
        ]
    },
    "Type aliases": {
        "threadwise.timestamps": ["TimestampLike"],
        "threadwise.progress": ["ProgressCallback"],
        "threadwise.artifacts": ["Manifest"],
        "threadwise.services.member_lookup": ["MemberReference"],
        "threadwise.services.evaluation": ["EvaluationProtocol"],
        "threadwise.checking.results": ["Finding", "Stance"],
    },
}
# Methods without a leading underscore that only other packages of threadwise call.
INTERNAL_METHODS = {"Cluster.map", "EvaluationReport.from_runs", "Estimate.from_resamples"}

INTRODUCTION = """\
# Python reference

`make docs` generates this page from the signatures and docstrings in the source.

```python
from threadwise import Answer, Forum, Member, Thread, ThreadwiseError, Vote
```

`Cluster` is in `threadwise.cluster`, and needs [the cluster extra](cluster.md). The subclasses of
`ThreadwiseError` are in `threadwise.errors`. Records and results are dataclasses."""

# An entry of a docstring's `Args:` or `Attributes:` section.
DOCSTRING_ENTRY_PATTERN = re.compile(r"^    (\w+): ", re.MULTILINE)


@dataclass(frozen=True)
class SourceModule:
    """The parsed source of one module of threadwise."""

    name: str
    lines: list[str]
    statements: list[ast.stmt]

    @classmethod
    def from_name(cls, name: str) -> SourceModule:
        """Parse the module `name` without importing it."""
        path = ROOT.joinpath("src", *name.split(".")).with_suffix(".py")
        source = path.read_text(encoding="utf-8")
        return cls(name, source.splitlines(), ast.parse(source).body)

    def find_definition(self, name: str) -> ast.stmt:
        """Return the class definition, assignment or `type` statement that defines `name`."""
        for statement in self.statements:
            match statement:
                case (
                    ast.ClassDef(name=defined_name)
                    | ast.Assign(targets=[ast.Name(id=defined_name)])
                    | ast.TypeAlias(name=ast.Name(id=defined_name))
                ) if defined_name == name:
                    return statement
        raise LookupError(f"{self.name} does not define {name}. Update PUBLIC_NAMES.")

    def get_source(self, statement: ast.stmt) -> list[str]:
        """Return the lines of `statement`, with the comment lines directly above it."""
        start_index = statement.lineno - 1
        while self.lines[start_index - 1].lstrip().startswith("#"):
            start_index -= 1
        return self.lines[start_index : statement.end_lineno]


def render_page() -> str:
    """Return the Markdown of the whole page."""
    blocks = [INTRODUCTION]
    for title, names_by_module in PUBLIC_NAMES.items():
        blocks.append(f"## {title}")
        for module_name, names in names_by_module.items():
            module = SourceModule.from_name(module_name)
            for name in names:
                definition = module.find_definition(name)
                if isinstance(definition, ast.ClassDef):
                    blocks += _render_class(module, definition)
                else:
                    blocks += _render_type_alias(module, definition)
    return "\n\n".join(block for block in blocks if block) + "\n"


def _render_class(module: SourceModule, definition: ast.ClassDef) -> list[str]:
    """Return the Markdown blocks for a class: its docstring, fields and public methods."""
    blocks = [f"### {definition.name}", _format_docstring(definition)]
    for base in definition.bases:
        blocks.append(f"A subclass of `{ast.unparse(base)}`.")

    field_lines = []
    for statement in definition.body:
        if isinstance(statement, ast.AnnAssign):
            field_lines += module.get_source(statement)
    if field_lines:
        blocks.append(_format_code(dedent("\n".join(field_lines))))

    for statement in definition.body:
        if isinstance(statement, ast.FunctionDef):
            blocks += _render_method(module, definition.name, statement)
    return blocks


def _render_method(module: SourceModule, class_name: str, method: ast.FunctionDef) -> list[str]:
    """Return the Markdown blocks for a constructor, public method or property, else none."""
    if method.name == "__init__":
        signature = _format_signature(class_name, _list_parameters(module, method), suffix="")
        return [_format_code(signature), _format_docstring(method)]
    qualified_name = f"{class_name}.{method.name}"
    if method.name.startswith("_") or qualified_name in INTERNAL_METHODS:
        return []

    return_type = ast.unparse(method.returns)
    if "property" in map(ast.unparse, method.decorator_list):
        signature = f"{method.name}: {return_type}"
    else:
        parameters = _list_parameters(module, method)
        signature = _format_signature(method.name, parameters, suffix=f" -> {return_type}")
    return [f"#### {qualified_name}", _format_code(signature), _format_docstring(method)]


def _render_type_alias(module: SourceModule, definition: ast.stmt) -> list[str]:
    """Return the Markdown blocks for an alias, and for the docstring below it if there is one."""
    blocks = [_format_code("\n".join(module.get_source(definition)))]
    next_index = module.statements.index(definition) + 1
    match module.statements[next_index:]:
        case [ast.Expr(value=ast.Constant(value=str(docstring))), *_]:
            blocks.append(docstring)
    return blocks


def _list_parameters(module: SourceModule, method: ast.FunctionDef) -> list[str]:
    """Return the source of each parameter after `self`, with `*` before keyword-only ones."""
    arguments = method.args
    required_count = len(arguments.args) - len(arguments.defaults)
    defaults = [None] * required_count + arguments.defaults
    parameters = [
        _format_parameter(module, argument, default)
        for argument, default in zip(arguments.args[1:], defaults[1:], strict=True)
    ]
    if arguments.vararg:
        parameters.append(f"*{ast.unparse(arguments.vararg)}")
    elif arguments.kwonlyargs:
        parameters.append("*")
    for argument, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
        parameters.append(_format_parameter(module, argument, default))
    return parameters


def _format_parameter(module: SourceModule, argument: ast.arg, default: ast.expr | None) -> str:
    """Return the source of one parameter, with the values of the constants in its default."""
    if default is None:
        return ast.unparse(argument)

    def format_constant(match: re.Match[str]) -> str:
        return repr(getattr(import_module(module.name), match[0]))

    default_source = re.sub(r"\bDEFAULT_\w+", format_constant, ast.unparse(default))
    return f"{ast.unparse(argument)} = {default_source}"


def _format_signature(name: str, parameters: list[str], suffix: str) -> str:
    """Return the signature on one line if it fits, else with one line for each parameter."""
    single_line = f"{name}({', '.join(parameters)}){suffix}"
    if len(single_line) <= MAX_SIGNATURE_LINE_LENGTH:
        return single_line
    parameter_lines = [f"    {parameter}," for parameter in parameters]
    return "\n".join([f"{name}(", *parameter_lines, f"){suffix}"])


def _format_docstring(definition: ast.ClassDef | ast.FunctionDef) -> str:
    """Return the docstring as Markdown, or "" if there is none."""
    docstring = ast.get_docstring(definition) or ""
    return DOCSTRING_ENTRY_PATTERN.sub(r"- `\1`: ", docstring)


def _format_code(code: str) -> str:
    # The tests run every `python` block of the docs, and these declarations are not runnable.
    return f"```pyi\n{code}\n```"


if __name__ == "__main__":
    OUTPUT_PATH.write_text(render_page(), encoding="utf-8")
