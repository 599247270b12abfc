"""Long and wide tables, clean and as people save them."""

import gzip
import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from imfas_core import InputError, MetaDataset, read_curves
from imfas_core.reading.files.text import MAX_BYTES
from tests.support.synthetic import make_synthetic_curves

CLEAN = """dataset,algorithm,fidelity,accuracy
café,007,1,0.25
café,007,1000,0.75
café,NA,1,0.5
café,NA,1000,0.625
1.10,007,1,0.125
1.10,NA,1,0.375
1.10,NA,1000,0.875
"""
WIDE = """dataset,algorithm,epoch_1,epoch_1000
café,007,0.25,0.75
café,NA,0.5,0.625
1.10,007,0.125,
1.10,NA,0.375,0.875
"""
SCORES = [[[0.125, np.nan], [0.375, 0.875]], [[0.25, 0.75], [0.5, 0.625]]]
LABELS = [
    "007",
    "7",
    "NA",
    "nan",
    "None",
    "1.10",
    "1.1",
    "1e3",
    "True",
    'a, "b"',
    "=1+1",
    "x;y",
    "é",
    "学",
    "a\nb",
]


@pytest.fixture
def read_content(tmp_path):
    def read_content(content, name="past.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_curves(tmp_path / name, **{"metric": "accuracy", "direction": "maximize"} | options)

    return read_content


def map_lines(text, change):
    return "".join(change(i, line) + "\n" for i, line in enumerate(text.splitlines()))


def repeat_header(text, boundary=""):
    header, *rows = text.splitlines(keepends=True)
    return header + rows[0] + boundary + header + "".join(rows[1:])


def to_decimal_commas(text):
    return text.replace(",", ";").replace("0.", "0,")


VARIANTS = {
    "clean": lambda text: text,
    "tabs": lambda text: text.replace(",", "\t"),
    "pipes": lambda text: text.replace(",", "|"),
    "decimal commas": to_decimal_commas,
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace(",", "\t").encode("utf-16"),
    "windows": lambda text: text.replace("\n", "\r\n").encode("cp1252"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "decomposed accent": lambda text: text.replace("é", "e\u0301", 1),
    "title": lambda text: "Résultats; March, final\nDataset,all,,\n\n" + text,
    "separator line": lambda text: "sep=;\n" + to_decimal_commas(text),
    "blank rows": lambda text: text.replace("\n", "\n\n,,,\n   \n"),
    "index": lambda text: map_lines(text, lambda i, line: f"{i - 1 if i else ''},{line}"),
    "spaces": lambda text: text.replace(",", " , "),
    "quotes after spaces": lambda text: map_lines(
        text, lambda i, line: '"' + line.replace(",", '", "') + '"'
    ),
    "capitals": lambda text: map_lines(text, lambda i, line: line if i else line.upper()),
    "trailing separator": lambda text: map_lines(text, lambda i, line: line + "," * bool(i)),
    "short rows": lambda text: text.replace(",\n", "\n"),
    "words for a missing value": lambda text: text.replace(",\n", ",N/A\n"),
    "pasted": repeat_header,
    "pasted with marks": lambda text: "\ufeff" + repeat_header(text, "\ufeff"),
    "pasted with titles": lambda text: "Export\n" + repeat_header(text, "Export\n"),
    "reversed": lambda text: map_lines(text, lambda i, line: ",".join(line.split(",")[::-1])),
    "usual names": lambda text: text.replace("dataset,algorithm", "Task,Model").replace("fidelity", "epoch"),
}


@pytest.mark.parametrize("table", [CLEAN, WIDE], ids=["long", "wide"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_variant_equals_the_clean_table(read_content, table, variant):
    curves = read_content(VARIANTS[variant](table))
    assert (curves.datasets, curves.algorithms) == (("1.10", "café"), ("007", "NA"))
    assert curves.fidelities.tolist() == [1, 1000]
    np.testing.assert_array_equal(curves.scores, SCORES)


def test_thousands_separator_follows_the_decimal_mark(read_content):
    assert read_content(CLEAN.replace("1000", '"1,000"')).fidelities.tolist() == [1, 1000]
    assert read_content(
        to_decimal_commas(CLEAN).replace("1000", "1.000").replace("1.10", "x")
    ).fidelities.tolist() == [
        1,
        1000,
    ]
    assert read_content(to_decimal_commas(CLEAN).replace("1000", "1\xa0000")).fidelities.tolist() == [1, 1000]
    assert read_content(CLEAN.replace("1000", "2.000")).fidelities.tolist() == [1, 2]
    assert read_content(gzip.compress(CLEAN.encode()), "past.csv.gz").checksum == read_content(CLEAN).checksum


def sample_curves(rng):
    shape = rng.integers(1, 6), rng.integers(2, 6), rng.integers(2, 30)
    scores = rng.normal(size=shape) * 10.0 ** rng.integers(-6, 6)
    is_missing = rng.random(shape) < 0.2
    is_missing[0, :2] = False
    steps = np.cumsum(rng.integers(1, 9, shape[2])) / rng.choice([1, 8, 10])
    names = [tuple(sorted(rng.choice(LABELS, size, replace=False).tolist())) for size in shape[:2]]
    return MetaDataset(
        scores=np.where(is_missing, np.nan, scores),
        datasets=names[0],
        algorithms=names[1],
        fidelities=steps,
        metric="loss",
        direction="minimize",
        listed=np.ones(shape[:2], bool),
    )


WRITERS = {
    "csv": lambda table, path: table.to_csv(path),
    "tsv": lambda table, path: table.to_csv(path, sep="\t", index=False),
    "txt": lambda table, path: table.to_csv(path, sep=";", decimal=",", index=False, encoding="utf-8-sig"),
    "parquet": lambda table, path: table.rename(columns=str).to_parquet(path),
    "xlsx": lambda table, path: table.set_index(["dataset", "algorithm"]).to_excel(path, startrow=2),
    "frame": None,
}


@pytest.mark.parametrize("layout", ["long", "wide", "key and value"])
@pytest.mark.parametrize("file_format", WRITERS)
def test_random_curves_survive_a_round_trip(tmp_path, layout, file_format):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        curves = sample_curves(rng)
        table = curves.to_long()
        if layout == "wide":
            table = table.pivot(
                index=["dataset", "algorithm"], columns="fidelity", values="loss"
            ).reset_index()
        elif layout == "key and value":
            table = table.assign(other=1.0).melt(["dataset", "algorithm", "fidelity"], var_name="metric")
        source = table = table.sample(frac=1, random_state=seed)
        if file_format == "xlsx":
            pytest.importorskip("openpyxl")
            if "=1+1" in curves.datasets + curves.algorithms:  # openpyxl would write it as a formula
                continue
        if file_format != "frame":
            WRITERS[file_format](table, source := tmp_path / f"curves.{file_format}")
        actual = read_curves(source, metric="loss", direction="minimize")
        assert (actual.datasets, actual.algorithms) == (curves.datasets, curves.algorithms)
        np.testing.assert_array_equal(actual.fidelities, curves.fidelities)
        np.testing.assert_allclose(actual.scores, curves.scores, rtol=1e-15 if file_format == "xlsx" else 0)


def test_indexed_dataframe_is_read_and_not_modified():
    curves = make_synthetic_curves(3, 4, 5)
    table = curves.to_long().set_index(["dataset", "algorithm"])
    before = table.copy()
    features = {"meta_features": curves.meta_features, "algorithm_features": curves.algorithm_features[::-1]}
    actual = read_curves(table, metric="accuracy", direction="maximize", **features)
    assert replace(actual, runs=None).checksum == curves.checksum
    pd.testing.assert_frame_equal(table, before)


def test_columns_assigns_roles(read_content):
    text = "site,arch,lr,round,top1\nx,net,0.1,1,0.5\nx,net,0.2,1,0.6\nx,net,0.1,2,0.7\n"
    columns = {"dataset": "Site", "algorithm": ["arch", "lr"], "fidelity": "round", "score": "top1"}
    curves = read_content(text, columns=columns)
    assert (curves.datasets, curves.algorithms, curves.metric) == (
        ("x",),
        ("net / 0.1", "net / 0.2"),
        "accuracy",
    )
    np.testing.assert_array_equal(curves.scores, [[[0.5, 0.7], [0.6, np.nan]]])


def test_wide_table_may_hold_other_metrics(read_content):
    curves = read_content("model,f1,layer_2,loss@1,loss@2,accuracy@1,accuracy@2\na,9,9,9,9,0.1,0.2\n")
    assert curves.scores.tolist() == [[[0.1, 0.2]]]
    assert read_content("model,top1_5,top1_10,top5_5\na,0.1,0.2,9\n", metric="top1").fidelities.tolist() == [
        5,
        10,
    ]
    assert read_content("model,f1_5,f1_10\na,0.1,0.2\n", metric="f1").fidelities.tolist() == [5, 10]


def test_repeats_are_averaged_beside_other_metrics_and_constant_columns(read_content):
    text = "algorithm,run,lr,step,loss,accuracy\na,1,.1,1,5,1\na,2,.1,1,6,3\na,1,.1,2,7,3\na,2,.1,2,8,5\n"
    assert read_content(text).scores.tolist() == [[[2, 4]]]


def test_labels_may_be_an_unnamed_index_or_dicts(read_content):
    assert read_content(",1,2\nsvm,0.5,0.6\n").algorithms == ("svm",)
    table = pd.DataFrame({"config": [{"C": 1}], "epoch": 1, "auc": 0.5})
    assert read_curves(table, metric="auc", direction="maximize").algorithms == ("{'C': 1}",)


def test_each_worksheet_is_a_dataset(tmp_path):
    pytest.importorskip("openpyxl")
    with pd.ExcelWriter(path := tmp_path / "runs.xlsx") as workbook:
        pd.DataFrame({"notes": ["none"]}).to_excel(workbook, sheet_name="read me")
        for name, score in (("iris", 0.5), ("wine", 0.75)):
            pd.DataFrame({"algorithm": [3], "epoch": [1], "auc": [score]}).to_excel(workbook, sheet_name=name)
    curves = read_curves(path, metric="auc", direction="maximize")
    assert (curves.datasets, curves.algorithms) == (("iris", "wine"), ("3",))
    assert curves.scores.ravel().tolist() == [0.5, 0.75]


def test_table_may_have_one_step_and_unstarted_candidates(read_content):
    curves = read_content("algorithm,epoch,accuracy\na,3,0.5\nb,,\nc,0,\n", "running.csv")
    assert (curves.datasets, curves.fidelities.tolist()) == (("running",), [3])
    np.testing.assert_array_equal(curves.scores.ravel(), [0.5, np.nan, np.nan])
    assert curves.listed.all()
    assert read_content("algorithm,epoch,accuracy\na,,\nb,,\n").listed.tolist() == [[True, True]]


def test_trial_numbers_are_local_to_a_dataset_unless_named_as_the_algorithm(read_content):
    text = "dataset,trial,step,accuracy\nx,3,1,0.5\ny,3,1,0.6\n"
    assert read_content(text).algorithms == ("x/3", "y/3")
    assert read_content(text, columns={"algorithm": "trial"}).algorithms == ("3",)


@pytest.mark.parametrize(
    "text",
    [
        "Start Time,Duration,Run ID,Name,Status,width,loss_weight,acc,gain,accuracy\n"
        "x,1s,f3,a,FINISHED,8,.5,1,1,1\n",
        "run_id,status,metrics.gain,params.width,params.loss_weight,tags.mlflow.runName\nf3,FINISHED,1,8,.5,a\n",
        "algorithm,accuracy,width,loss_weight,val_loss,top_1,final_score\na,1,8,.5,1,1,1\n",
    ],
)
def test_results_never_become_features(read_content, tmp_path, text):
    (path := tmp_path / "runs.csv").write_text(text)
    features = read_content("run,epoch,accuracy\na,0,1\n", algorithm_features=path).algorithm_features
    actual = features.rename(columns=lambda name: name.removeprefix("params.")).to_dict("index")
    assert actual == {"a": {"width": 8, "loss_weight": 0.5}}


def test_features_are_joined_by_label(read_content, tmp_path):
    (path := tmp_path / "configs.csv").write_text(
        "My configs\nAlgorithm;lr;kind\nNA;0,5;none\n7x;1;b\n007;?;b\n"
    )
    table = read_content(CLEAN, algorithm_features=path).algorithm_features
    np.testing.assert_array_equal(table["lr"], [np.nan, 0.5])
    assert table["kind"].to_dict() == {"007": "b", "NA": "none"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dataset,size\n1.1,5\ncafé,6\n", r"'1.1' is '1.10' in the curves"),
        ("dataset,size\nx,5\n", "match none"),
        ("dataset,size\ncafé,5\ncafé,6\n", "row 3.*second row"),
        ("size,classes\n5,6\n7,8\n", "no 'dataset' column"),
        ("dataset,size\ncafé,5\n1.10,6\nx,about 7\n", "row 4, column 'size'.*not a number"),
    ],
)
def test_inconsistent_feature_table_is_rejected(read_content, tmp_path, text, message):
    (path := tmp_path / "datasets.csv").write_bytes(text.encode())
    with pytest.raises(InputError, match=f"datasets.csv.*{message}"):
        read_content(CLEAN + "iris,NA,1,0.5\n", meta_features=path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (CLEAN.splitlines()[0], "is empty"),
        (CLEAN.splitlines()[0] + "\n,,,\n", "no runs"),
        (CLEAN.replace("accuracy", "acuracy"), "Did you mean 'acuracy'"),
        (CLEAN.replace("fidelity", "round"), "no 'fidelity' column.*`columns="),
        (CLEAN.replace("algorithm", "arch"), "no 'algorithm' column"),
        (
            "Title\n\n" + CLEAN.replace("0.5\n", "oops\n").replace("0.25\n", "0.25\n\n \n"),
            "row 8, column 'accuracy': 'oops'",
        ),
        (CLEAN.replace("0.5\n", '"0,5"\n'), "row 4.*another decimal mark"),
        (CLEAN.replace("0.", "0,"), "row 2: 5 cells under a header of 4"),
        (CLEAN.replace("café,NA,1,", '"café,NA,1,'), "row 4: a quotation mark"),
        (CLEAN.replace("NA,1,", "NA,,"), "row 4, column 'fidelity'"),
        (CLEAN.replace("NA,1,", "NA,-1,"), "row 4, column 'fidelity'"),
        (CLEAN + "Total,,3004,3.5\n", "row 9, column 'algorithm'"),
        (CLEAN.replace("café,NA,1,", ",NA,1,"), "row 4, column 'dataset'"),
        (CLEAN.replace("café,NA,1,", "Café,NA,1,"), "row 4.*look like one label"),
        (WIDE + WIDE.replace("epoch_1000", "epoch_500"), "row 6: a second header"),
        (WIDE.replace("epoch_1000", "epoch_01"), "two columns"),
        ('algorithm,step,accuracy\na,1,"1,250"\n', "decimals or thousands"),
        ("algorithm,step,accuracy,accuracy\na,1,2,3\n", "2 columns are called"),
        ("run_id,key,value,step\na,Accuracy,1,0\na,accuracy,2,1\n", "look like one label"),
        ("run_id,key,value,step\na,accuracy,1,0\nTotal,,1,0\n", "row 3: this value belongs to no metric"),
        ('model,step,accuracy,note\na,1,2,"5 inch\na,2,3,x\n', "row 2: a quotation mark"),
        ("algorithm,trial,step,accuracy\na,1,1,2\na,2,1,4\na,1,2,2\na,2,2,4\n", "'trial'.*separate curves"),
        ("algorithm,run,lr,1,2\na,1,.1,2,3\na,2,.1,4,5\na,3,.2,4,5\n", "'lr'.*separate curves"),
        ("algorithm,epoch,step,accuracy\na,1,50,0.5\n", "could be the fidelity"),
        (
            "model,split,step,accuracy\na,train,1,.9\na,val,1,.5\na,train,2,1\na,val,2,.6\n",
            "'accuracy' is logged for 'train', 'val'",
        ),
        ("model,C,1,2\nsvm,1,.5,.6\nsvm,10,.7,.8\n", "'C'.*separate curves"),
        (b"\x80\x04\x95\x00\x00\x00 pickle", "not a table"),
    ],
)
def test_invalid_table_is_rejected_with_file_row_and_column(read_content, text, message):
    with pytest.raises(InputError, match=f"past.csv.*{message}"):
        read_content(text)


@pytest.mark.parametrize("name", ["past.parquet", "past.xlsx", "past.csv.gz", "past.db"])
def test_damaged_file_is_rejected(read_content, name):
    with pytest.raises(InputError, match=f"{name} cannot be read"):
        read_content(CLEAN, name)


def test_invalid_arguments_are_rejected(read_content, tmp_path):
    for options in (
        {"direction": "max"},
        {"direction": None},
        {"columns": {"algo": "x"}},
        {"fidelities": [2, 1]},
    ):
        with pytest.raises(InputError, match=next(iter(options))):
            read_content(CLEAN, **options)
    for source in (tmp_path / "absent.csv", 3, [], io.StringIO(CLEAN)):
        with pytest.raises(InputError):
            read_curves(source, metric="accuracy", direction="maximize")


def test_size_limits_are_checked_before_allocation(read_content, tmp_path):
    with (path := tmp_path / "huge.csv").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(InputError, match=r"huge\.csv is past the limit"):
        read_curves(path, metric="accuracy", direction="maximize")
    with pytest.raises(InputError, match=r"past\.csv.*limit of 100,000,000"):
        read_content(
            "dataset,algorithm,step,accuracy\n" + "".join(f"d{i},a{i},1,0.5\n" for i in range(10_001))
        )
