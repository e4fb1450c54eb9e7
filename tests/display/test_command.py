import shlex
import shutil
import subprocess
import sys
from inspect import signature
from pathlib import Path

import pytest

import loglin_pymc as ll
from loglin_pymc.display.command import main, table_keywords
from loglin_pymc.display.options import parser, spelt

MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    for name in ("ucb", "vision", "leukaemia", "doctors"):
        shutil.copy(ll.datasets.path(name), tmp_path)
    (tmp_path / "lists.csv").write_text("a,b,count\nno,no,\nno,yes,30\nyes,no,40\nyes,yes,12\n")
    monkeypatch.chdir(tmp_path)

    def run(line):
        try:
            status = main(shlex.split(f"--seed 1 --draws 100 --quiet {line}"))
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


def test_it_prints_and_writes_one_result(run):
    status, out, err = run("ucb.csv --counts count --fixed Gender Dept --html r.html --save r.nc")
    assert (status, err) == (0, "")
    assert out == f"{ll.report(ll.load('r.nc'))}\n"
    assert "The risk ratio of Admit" in Path("r.html").read_text("utf-8")


def test_it_writes_a_papers_tables(run):
    files = "--describe one.md --ratio-table two.md --save r.nc"
    status, *_ = run(f"ucb.csv --counts count --outcome Admit --measure odds_ratio {files}")
    ll.ratio_table(ll.load("r.nc"), "Admit", measure="odds_ratio").save("again.md")
    assert status == 0
    assert Path("two.md").read_bytes() == Path("again.md").read_bytes()
    assert "1,198 (68.3)" in Path("one.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("ucb.csv --fixed", "total fixed"),
        ("ucb.csv --factors Admit Gender=Sex --prior scaled --scale 1", "Admit*Sex"),
        ("ucb.csv --models 'Admit*Dept + Gender' Admit --method bic", "BIC"),
        ("ucb.csv --ordinal Dept A B C D E F --degree 2 --max-order 2 --method laplace", "Dept[2]"),
        (f"leukaemia.csv --cyclic month {MONTHS} --model-prior 0.1", "period of 12"),
        ("ucb.csv --outcome Admit --compare Dept --ci-prob 0.5", "(50% interval"),
        ("ucb.csv --outcome Admit --exposure Gender", "for Gender (Female vs Male)"),
        ("ucb.csv --outcome Admit --compare Gender --adjust", "not adjusted for Dept"),
        ("ucb.csv --outcome Admit --adjust Dept --reference Gender=Female", "(Male vs Female)"),
        (
            "ucb.csv --outcome Admit --ordinal Dept B C A D E F --reference previous",
            "C vs B",
        ),
        ("ucb.csv --estimates mixture", "estimates='mixture'"),
        ("doctors.csv --exposure years --compare age", "rate ratio"),
        (
            "vision.csv --square right left --prior normal --model-prior 0.5",
            "Swapping right with left",
        ),
        ("lists.csv --unobserved a=no b=no", "population's size"),
        ("lists.csv --unobserved a=no b=no --heterogeneity 0", "makes no allowance"),
        ("lists.csv --structural-zeros a=no b=no", "1 structural"),
    ],
)
def test_options(run, line, expected):
    status, out, _ = run(f"{line} --counts count")
    assert status == 0
    assert expected in out


@pytest.mark.parametrize(
    ("line", "table", "average", "report"),
    [
        ("--fixed", {"fixed": []}, {}, {}),
        ("--method bic --model-prior 0.1", {}, {"method": "bic", "model_prior": 0.1}, {}),
        ("--prior normal --scale 0.1", {}, {"prior": ll.NormalPrior(scale=0.1)}, {}),
        ("--estimates mixture --max-order 2", {}, {"estimates": "mixture", "max_order": 2}, {}),
        (
            "--outcome Admit --adjust Dept --reference Gender=Female --ci-prob 0.5",
            {"outcome": "Admit"},
            {},
            {
                "outcome": "Admit",
                "adjust": "Dept",
                "reference": {"Gender": "Female"},
                "ci_prob": 0.5,
            },
        ),
    ],
)
def test_options_give_the_figures_of_their_keywords(run, line, table, average, report):
    read = ll.read_table("ucb.csv", counts="count", **table)
    idata = ll.average(read, draws=100, random_seed=1, progressbar=False, **average)
    assert run(f"ucb.csv {line} --counts count")[1] == f"{ll.report(idata, **report)}\n"


def test_a_run_that_did_not_converge_has_its_own_status_and_keeps_its_results(run):
    line = "ucb.csv --counts count --method jump --max-sweeps 20"
    status, out, err = run(f"{line} --html r.html --save r.nc")
    assert status == 3
    assert "did not converge" in out
    assert "warning" in err
    assert Path("r.html").exists()
    assert Path("r.nc").exists()


def test_events_out_of_sizes(run):
    Path("trial.csv").write_text("arm,events,total\ncontrol,120,200\ntreated,160,200\n")
    assert "--counts events and --out-of total" in run("trial.csv")[2]
    status, out, _ = run("trial.csv --counts events --out-of total")
    assert status == 0
    assert "risk ratio of event = yes for arm (treated vs control) is 1.3" in " ".join(out.split())


def test_scores_and_selections():
    line = (
        "f --ordinal d low=0 high=2.5 --ordinal age <=9 >=10 --censored a=1 a=2 b=x --censored b=y"
    )
    keywords = table_keywords(parser().parse_args(line.split()))
    assert keywords["symmetry"] == {
        ("d",): ll.Ordinal({"low": 0, "high": 2.5}),
        ("age",): ll.Ordinal(["<=9", ">=10"]),
    }
    assert keywords["censored"] == [{"a": ["1", "2"], "b": ["x"]}, {"b": ["y"]}]


@pytest.mark.parametrize(
    ("keyword", "value"),
    [
        ("unobserved", [{"a b": ["it's"], "c": ["1"]}, {"c": ["2"]}]),
        ("totals", {"sex": ["T", ""], "age": []}),
        ("factors", {"y": "Y", "a": "a"}),
        ("counts", False),
        ("counts", ["e1", "e2"]),
        ("out_of", False),
        ("out_of", ["n1", "n2"]),
        ("na_values", {"q": ["-1", "Don't know"], "age": []}),
        ("skiprows", 3),
        ("skiprows", [3]),
        ("skiprows", []),
        ("sep", "\t"),
        ("sep", " "),
        ("exposure", "person years"),
    ],
)
def test_a_cure_can_be_typed_as_it_is_shown(keyword, value):
    options = parser().parse_args(["file", *shlex.split(spelt(keyword, value))])
    assert table_keywords(options)[keyword] == value


def test_the_options_mirror_the_keywords():
    keywords = {*signature(ll.read_table).parameters, *signature(ll.average).parameters}
    missing = keywords - set(vars(parser().parse_args(["file"])))
    assert missing == {"path", "table", "symmetry", "progressbar", "executor"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("nowhere.csv", "nowhere.csv"),
        ("ucb.csv", "Pass --counts count if it is, or --no-counts"),
        ("lists.csv --counts count", "--unobserved a=no b=no if"),
        ("lists.csv --counts count --unobserved a", "FACTOR=LEVEL"),
        ("lists.csv --counts count --unobserved a=no b=no --fixed", "cannot go with fixed="),
        ("ucb.csv --counts count --fixed Gendre", "'Gendre'. Did you mean 'Gender'?"),
        ("ucb.csv --counts count --outcome Admti", "Did you mean 'Admit'?"),
        ("ucb.csv --counts count --ordinal Dept", "List them in order"),
        ("ucb.csv --counts count --square Dept", "--square needs two"),
        ("ucb.csv --counts count --max-order 0", "write max_order= as --max-order"),
        ("ucb.csv --counts count --seed -1", "random_seed= takes"),
        ("ucb.csv --counts count --scale -1", "--scale: give a positive"),
        ("ucb.csv --counts count --models Admit+Dpet", "Dpet"),
        ("nowhere.csv --html no/r.html", "--report: Cannot write"),
        ("nowhere.csv --save .", "--save: Cannot write"),
        ("ucb.csv --save ./ucb.csv", "--save would overwrite the table"),
        ("nowhere.csv --report r.pdf", "Cannot write a .pdf file"),
        ("ucb.csv --counts count --ratio-table r.md", "Name the outcome="),
        ("ucb.csv --counts count --measure odds_ratio", "--ratio-table"),
        ("ucb.csv --counts count --outcome Admit --ratio-table r.md --measure rate_ratio", "years"),
        ("ucb.csv --counts count --na-values 9 Dept=A", "not both"),
        ("ucb.csv --save r --html r", "--report would overwrite"),
    ],
)
def test_bad_input(run, line, message):
    status, out, err = run(line)
    assert (status, out) == (2, "")
    assert message in err


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], {"numpy", "pandas", "pymc"}),
        (
            [str(ll.datasets.path("lang")), "--counts", "count"],
            {"pymc", "pytensor", "arviz", "arviz_stats", "arviz_plots", "matplotlib"},
        ),
    ],
)
def test_it_imports_no_more_than_it_needs(arguments, unwanted):
    script = (
        "import atexit, sys; from loglin_pymc.display.command import main;"
        "atexit.register(lambda: print(*sys.modules, file=sys.stderr)); sys.exit(main())"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True
    )
    assert done.stdout
    assert not unwanted & set(done.stderr.split())
