import io
import sys

import pytest

from mpcfed.cli.output import describe_round, print_list, print_table, progress_bar, round_progress

MARKUP = "[bold]dose[/] [/x] :smile:"


@pytest.fixture(autouse=True)
def _narrow_and_colourful(monkeypatch):
    for name, value in {"COLUMNS": "80", "FORCE_COLOR": "1", "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)


def test_a_piped_table_is_plain_whole_and_aligned(capsys):
    long = "word " * 60 + "end"
    print_table([MARKUP, "n"], [(long, 1200), (MARKUP, None), ("年齢", 0.5)])
    assert capsys.readouterr().out.splitlines() == [
        f"  {MARKUP:{len(long)}}      n",
        f"  {long}  1,200",
        f"  {MARKUP:{len(long)}}      -",
        f"  {'年齢':{len(long) - 2}}  0.500",  # each of those takes two cells
    ]


def test_a_list_has_a_dash_for_each_item_and_is_faint_only_in_a_terminal(capsys, monkeypatch):
    items = [MARKUP, "word " * 20 + "end"]
    print_list("Opened", items, faint=True)
    assert capsys.readouterr().out.splitlines() == [
        "Opened",
        f"- {MARKUP}",
        "-" + " word" * 15,
        " " + " word" * 5 + " end",
    ]
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    print_list("Opened", items, faint=True)
    assert capsys.readouterr().out.startswith("\x1b[2mOpened")


def test_piped_progress_is_a_plain_line_for_each_tenth_of_the_rounds(capsys):
    with round_progress() as show:
        for done in range(1, 51):
            show({"round": done, "of": 50})
    assert capsys.readouterr() == ("", "".join(f"round {n} of 50\n" for n in range(5, 51, 5)))


def test_a_terminal_gets_a_bar_with_the_text_as_it_is_and_results_stay_apart(capsys, monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    with progress_bar() as show:
        show(1, 2, MARKUP, minor=True)
        print("result")
    assert MARKUP in terminal.getvalue()
    assert "━" in terminal.getvalue()
    assert capsys.readouterr().out == "result\n"


@pytest.mark.parametrize(("epsilon", "shown"), [(1.1, "1.1"), (2.991, "3"), (0.501, "0.51")])
def test_epsilon_is_rounded_up_but_not_for_the_error_of_a_float(epsilon, shown):
    assert describe_round({"round": 1, "of": 1, "epsilon": epsilon}).endswith(f"epsilon {shown}")
