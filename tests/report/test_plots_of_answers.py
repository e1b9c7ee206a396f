import base64
import math
import re

import pytest
from matplotlib.figure import Figure

from mpcfed.analysis.regression.presenting import forest_plot
from mpcfed.analysis.stats.presenting import _draw as draw_histogram
from mpcfed.report.figures import result_plot
from mpcfed.report.page import BulletList, FigureTable, Page, Section


def texts_of(plot):
    svg = base64.b64decode(result_plot(plot).svg).decode().replace("\N{MINUS SIGN}", "-")
    return re.findall(r">([^<]*)</text>", svg)


def term(low, high):
    return {"estimate": math.log(low * high) / 2, "low": math.log(low), "high": math.log(high)}


@pytest.mark.parametrize(
    "ends", [(1.001, 1.002), (0.76, 1.07), (0.54, 2.46), (0.5, 5.5), (0.1, 9), (1e-9, 1e12)]
)
def test_a_forest_plot_has_a_few_plain_numbers_on_its_axis(ends):
    *ticks, label, name = texts_of(forest_plot({"age": term(*ends)}, "odds ratio"))
    assert (label, name) == ("odds ratio (95% confidence interval)", "age")
    assert (min(map(float, ticks)) < 1) == (ends[0] < 1)
    assert 3 <= len(set(map(float, ticks))) == len(ticks) <= 10


def test_a_forest_plot_names_terms_without_the_syntax_of_a_formula():
    labels = {
        "sex[T.Male]": "sex [Male]",
        "C(smoking, Treatment('Never (ever)'))[T.Former]": "smoking [Former]",
        "C(Q('blood group'))[T.AB]:C(stage)[T.2]": "blood group [AB]:stage [2]",
        "Q('body mass')": "body mass",
    }
    assert texts_of(forest_plot(dict.fromkeys(labels, term(1, 2))))[-4:] == list(labels.values())


def test_a_histogram_marks_its_hidden_bins():
    histogram = {"edges": [10, 20, 30], "counts": [None, 8, 9, None]}
    draw_histogram({"kind": "number", "histogram": histogram}, axes := Figure().add_subplot())
    assert list(axes.lines[0].get_xdata()) == [5, 35]


def test_a_page_lists_sentences_as_text_and_keeps_a_small_number_on_one_line():
    blocks = [BulletList(["<b>One.", "Two."], "Job"), FigureTable(["", "p"], [["age", "2.8e-07"]])]
    page = Page("", "", [Section("", blocks)]).html()
    assert "<li>&lt;b&gt;One.</li>\n<li>Two.</li>" in page
    assert '<td class="whole">2.8e-07</td>' in page
