from offnominal.daemon.commands.output import escape_text, print_rows

ROWS = [{"id": "[red]a", "names": ["x", "y"], "hidden": 1}, {"id": None, "names": "z" * 300, "hidden": 2}]


def test_only_unprintable_characters_are_escaped():
    assert escape_text("é\\ \n\x1b[2J\u202e") == r"é\ \n\x1b[2J\u202e"


def test_table_is_aligned_without_wrapping_or_markup(capsys):
    print_rows(ROWS, ["id", "names"], as_json=False)
    assert capsys.readouterr().out.splitlines() == ["ID      NAMES", "[red]a  x, y", " " * 8 + "z" * 300]


def test_json_output_has_every_field(capsys):
    print_rows(ROWS[:1], ["id"], as_json=True)
    assert capsys.readouterr().out == '{"id":"[red]a","names":["x","y"],"hidden":1}\n'
