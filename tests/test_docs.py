"""Every example in the docs parses, and those that need only the sample forum run on it."""

import ast
import inspect
import re
import shlex
import shutil
from importlib import import_module
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import pytest
from starlette.testclient import TestClient
from typer.core import TyperGroup
from typer.main import get_command
from typer.testing import CliRunner

import threadwise
from scripts import command_reference, python_reference
from threadwise import Forum, ThreadwiseError, errors
from threadwise.cli import app
from threadwise.routing.ranker import BASELINES, DEFAULT_RANKER, RANKERS
from threadwise.sample import SAMPLE_PATH
from threadwise.sources.formats import FORMATS
from threadwise.web.app import create_app

ROOT = Path(__file__).parents[1]
PAGE_PATHS = {
    path.name: path
    for path in [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
}
CODE_BLOCK_PATTERN = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
INLINE_COMMAND_PATTERN = re.compile(r"`((?:threadwise|python -m|make) [^`\n]+)`")
RELATIVE_LINK_PATTERN = re.compile(r"\]\(([^):#]+)[)#]")
ROOT_COMMAND = get_command(app)
SERVER_ADDRESS = "localhost:8000"

# The commands that can run without a live site and without torch.
RUNNABLE_COMMANDS = {
    "ask",
    "backlog",
    "backup",
    "check",
    "classify",
    "encode",
    "evaluate",
    "export",
    "forget",
    "import",
    "member",
    "policy",
    "requests",
    "route",
    "status",
    "token",
    "train",
}
# Arguments that need a cluster, another encoder, a URL, or a file that the tests do not have.
EXTERNAL_ARGUMENT_PATTERN = re.compile(
    r"--(cluster|encoder|test)$|.*://|[/~]|topics|.*\.(xml|csv)$"
)
THREAD_FILE_NAME = "threads_sample.jsonl"
# The value that replaces each placeholder of the docs on the sample forum.
SUBSTITUTIONS = {
    "1234": "1",
    "4711": "mia",
    "maria": "marta",
    "MEMBER": "owen",
    "/backups/monday": "monday",
    "beer.stackexchange.com.7z": THREAD_FILE_NAME,
    "new.jsonl": THREAD_FILE_NAME,
}


def read_page(page_name):
    return PAGE_PATHS[page_name].read_text("utf-8")


def list_code_blocks(page_name, *languages):
    blocks = CODE_BLOCK_PATTERN.findall(read_page(page_name))
    return [code for language, code in blocks if language in languages]


def split_shell_commands(script):
    """Yield the words of each simple command, without its prompt, comment or redirection."""
    for line in script.replace("\\\n", "").splitlines():
        for command in re.split(r" && | \| ", line.strip().removeprefix("$ ")):
            words = shlex.split(command, comments=True)
            if ">" in words:
                words = words[: words.index(">")]
            if words:
                yield words


def list_block_commands(page_name):
    script = "".join(list_code_blocks(page_name, "sh", "console"))
    return list(split_shell_commands(script))


def list_inline_commands(page_name):
    prose = CODE_BLOCK_PATTERN.sub("", read_page(page_name))
    script = "\n".join(INLINE_COMMAND_PATTERN.findall(prose))
    return list(split_shell_commands(script))


def list_runnable_commands(page_name):
    """Return the arguments of each example command that can run on the sample forum."""
    commands = []
    for program, *words in list_block_commands(page_name):
        if program != "threadwise" or words[0] not in RUNNABLE_COMMANDS:
            continue
        arguments = [SUBSTITUTIONS.get(word, word) for word in words]
        ranker_names = {value for option, value in pairwise(words) if option == "--ranker"}
        needs_torch = not ranker_names <= {DEFAULT_RANKER, *BASELINES}
        if not needs_torch and not any(map(EXTERNAL_ARGUMENT_PATTERN.match, arguments)):
            commands.append(arguments)
    return commands


def parse_arguments(arguments):
    """Parse a command without running it, and return its values by option, such as `--top`."""
    command = ROOT_COMMAND
    while isinstance(command, TyperGroup):
        command_name, *arguments = arguments
        command = command.commands[command_name]
    values = command.make_context("threadwise", arguments).params
    return {parameter.opts[0]: values[parameter.name] for parameter in command.params}


def assert_valid_threadwise_command(arguments):
    if "--help" in arguments or arguments == ["--version"]:
        return
    if len(arguments) == 1:  # The text may name a command without its required arguments.
        assert arguments[0] in ROOT_COMMAND.commands
        return
    ranker_names = parse_arguments(arguments).get("--ranker") or []
    if isinstance(ranker_names, str):
        ranker_names = [ranker_names]
    assert set(ranker_names) <= set(RANKERS), arguments


def find_nodes(code, node_type):
    return [node for node in ast.walk(ast.parse(code)) if isinstance(node, node_type)]


def import_example_names(code):
    """Return the objects that the `from` imports of `code` bind, by name."""
    return {
        alias.name: getattr(import_module(node.module), alias.name)
        for node in find_nodes(code, ast.ImportFrom)
        for alias in node.names
    }


def assert_calls_match_signatures(code, imported_names, forum):
    """Bind the arguments of each call to a method of `forum` or to an imported name."""
    for call in find_nodes(code, ast.Call):
        receiver, _, name = ast.unparse(call.func).rpartition(".")
        if receiver == "forum":
            function = getattr(forum, name)
        elif not receiver and name in imported_names:
            function = imported_names[name]
        else:
            continue
        keywords = {keyword.arg: keyword for keyword in call.keywords}
        inspect.signature(function).bind(*call.args, **keywords)


@pytest.fixture(scope="module")
def trained_forum_directory(tmp_path_factory):
    with Forum(tmp_path_factory.mktemp("trained")) as forum:
        forum.import_(SAMPLE_PATH)
        forum.train()
        forum.review()
    return forum.path


@pytest.fixture
def sample_forum(trained_forum_directory, tmp_path, monkeypatch):
    """A copy of the trained sample forum, in the default directory that the examples use."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("THREADWISE_FORUM", raising=False)
    shutil.copytree(trained_forum_directory, ".threadwise")
    last_lines = SAMPLE_PATH.read_bytes().splitlines(keepends=True)[-3:]
    Path(THREAD_FILE_NAME).write_bytes(b"".join(last_lines))
    with Forum() as forum:
        yield forum


@pytest.mark.parametrize("generator", [command_reference, python_reference])
def test_generated_reference_is_up_to_date(generator):
    assert generator.OUTPUT_PATH.read_text("utf-8") == generator.render_page(), "Run `make docs`."


def test_python_reference_covers_every_export_error_and_forum_method():
    headings = set(re.findall(r"^#+ (.+)$", python_reference.render_page(), re.MULTILINE))
    error_names = {name for name, _ in inspect.getmembers(errors, inspect.isclass)}
    method_names = {f"Forum.{name}" for name in dir(Forum) if not name.startswith("_")}
    assert {*threadwise.__all__, *error_names, *method_names, "Cluster"} - headings == set()


@pytest.mark.parametrize("page_name", PAGE_PATHS)
def test_example_commands_parse(page_name):
    for words in [*list_block_commands(page_name), *list_inline_commands(page_name)]:
        if words[0] in ("python", "torchrun") and "-m" in words:
            words = words[words.index("-m") + 1 :]
            assert find_spec(words[0]), words
        program, *arguments = words
        if program == "make":
            assert f"\n{arguments[0]}:" in (ROOT / "Makefile").read_text(), words
        elif program == "threadwise":
            assert_valid_threadwise_command(arguments)


@pytest.mark.parametrize("page_name", PAGE_PATHS)
def test_relative_link_targets_exist(page_name):
    for target in RELATIVE_LINK_PATTERN.findall(read_page(page_name)):
        assert (PAGE_PATHS[page_name].parent / target).exists(), target


@pytest.mark.slow
@pytest.mark.parametrize("page_name", [name for name in PAGE_PATHS if list_runnable_commands(name)])
def test_example_commands_succeed(page_name, sample_forum):
    for arguments in list_runnable_commands(page_name):
        result = CliRunner().invoke(app, arguments, input="y\n", catch_exceptions=False)
        assert result.exit_code == 0, (arguments, result.output)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page_name", [name for name in PAGE_PATHS if list_code_blocks(name, "python")]
)
def test_python_examples_match_the_api_and_run(page_name, sample_forum, capsys):
    for code in list_code_blocks(page_name, "python"):
        try:
            imported_names = import_example_names(code)
        except ThreadwiseError as missing_extra_error:
            pytest.skip(str(missing_extra_error))
        assert_calls_match_signatures(code, imported_names, sample_forum)
        module_names = {node.module for node in find_nodes(code, ast.ImportFrom)}
        if module_names == {"threadwise"}:
            exec(code, {})
            assert bool(capsys.readouterr().out) == ("print(" in code)


@pytest.mark.slow
def test_curl_examples_succeed(sample_forum):
    curl_commands = [
        words
        for page_name in PAGE_PATHS
        for words in list_block_commands(page_name)
        if words[0] == "curl"
    ]
    assert curl_commands
    server_app = create_app(sample_forum)
    client = TestClient(server_app, f"http://{SERVER_ADDRESS}", client=("127.0.0.1", 1))
    for words in curl_commands:
        url = next(word for word in words if SERVER_ADDRESS in word)
        path = url.partition(SERVER_ADDRESS)[2]
        body = words[words.index("-d") + 1] if "-d" in words else None
        method = "POST" if body else "GET"
        headers = {"content-type": "application/json"}
        assert client.request(method, path, content=body, headers=headers).is_success, words


def test_thread_format_example_imports(tmp_path):
    example_path = tmp_path / "example.jsonl"
    example_path.write_text(list_code_blocks("import.md", "json")[0], "utf-8")
    with Forum(tmp_path / "forum") as forum:
        forum.import_(example_path)
        assert forum.status()["answers"]


@pytest.fixture
def architecture_examples():
    """The functions and classes that the Python examples of architecture.md define."""
    namespace = {}
    for code in list_code_blocks("architecture.md", "python"):
        exec(code, namespace)
    return SimpleNamespace(**namespace)


@pytest.mark.slow
def test_example_file_format_imports(architecture_examples, sample_forum, monkeypatch):
    monkeypatch.setattr("threadwise.sources.formats.FORMATS", [architecture_examples, *FORMATS])
    Path("new.txt").write_text("# questions\nnew|1750000000|Which pads are quiet?\n")
    sample_forum.import_("new.txt")
    assert sample_forum.posts.get_thread("new").title == "Which pads are quiet?"


@pytest.mark.slow
def test_example_ranker_trains_and_routes(architecture_examples, sample_forum, monkeypatch):
    ranker_class = architecture_examples.TagOverlapRanker
    monkeypatch.setattr(threadwise, "TagOverlapRanker", ranker_class, raising=False)
    monkeypatch.setitem(RANKERS, "tag-overlap", "threadwise:TagOverlapRanker")
    sample_forum.train("tag-overlap")
    suggestions = sample_forum.route("Squeaks", tags=["brakes"], ranker="tag-overlap")
    assert suggestions.experts[0].user == "marta"


def test_public_method_signatures_can_be_inspected():
    """An annotation whose type is imported only under `TYPE_CHECKING` must not be evaluated."""
    methods = dict(inspect.getmembers(Forum, inspect.isfunction))
    assert "encode" in methods
    for name, method in methods.items():
        if not name.startswith("_"):
            assert inspect.signature(method).return_annotation is not inspect.Signature.empty
