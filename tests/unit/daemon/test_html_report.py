from offnominal.daemon.html_report import Section, create_figure, write_report


def build_figure_sections():
    figure = create_figure(height=1)
    figure.text(0, 0, r"$\not_tex{$")
    yield Section("Figure", figure=figure)


def test_all_text_is_escaped(tmp_path):
    section = Section("<x>", "<x>", column_names=["<x>"], rows=[["<x>"]])
    write_report(tmp_path / "report.html", "<x>", ["<x>"], [section])
    html = (tmp_path / "report.html").read_text()
    assert "<x>" not in html
    assert "<th>&lt;x&gt;</th>" in html


def test_embedded_figure_is_reproducible(tmp_path):
    for name in ("first", "second"):
        write_report(tmp_path / name, "Report", [], build_figure_sections())
    assert 'src="data:image/svg+xml;base64,' in (tmp_path / "first").read_text()
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()
