import inspect

from threadwise import Forum

DOCUMENTED_METHODS = {
    "check",
    "check_threads",
    "classify",
    "classify_threads",
    "close",
    "encode",
    "evaluate",
    "export",
    "import_",
    "read_threads",
    "review",
    "route",
    "route_threads",
    "status",
    "train",
}


def test_public_methods_are_the_documented_ones():
    methods = inspect.getmembers(Forum, inspect.isfunction)
    assert {name for name, _ in methods if not name.startswith("_")} == DOCUMENTED_METHODS


def test_service_attributes_do_not_shadow_methods(tmp_path):
    assert DOCUMENTED_METHODS.isdisjoint(vars(Forum(tmp_path)))


def test_constructor_creates_no_files(tmp_path):
    Forum(tmp_path / "forum").close()
    assert not list(tmp_path.iterdir())
