"""The URLs and checksums of the benchmarks' files."""

import json
from pathlib import Path

import pandas as pd

from imfas_core.sources.download import compute_git_blob_id, compute_md5, fetch_file

# YAHPO Gym's data at v1.0.2.
YAHPO_URL = "https://raw.githubusercontent.com/slds-lmu/yahpo_data/e1a472a061fec6df2e090b3c72fe560d858c2062"
YAHPO_FILES = ("config_space.json", "encoding.json", "model.onnx")
# The git blob id of each of YAHPO_FILES, by scenario.
YAHPO_BLOB_IDS = {
    "lcbench": (
        "408ad51e5406b07b7c65dd6a02c971077f630fd8",
        "31c347da797c814e42d2a197e44b2728c232eb42",
        "17197991132cc22ab51ced2b6b6af80f2a6c8ba8",
    ),
    "rbv2_aknn": (
        "aad66eea935703b3e6c592c70eaff4a842ed1bfe",
        "866e2cdbab6dadaffa458b963fe0154f1f543448",
        "5e874b91c897545409779e83f0868dfd2b0dd5d7",
    ),
    "rbv2_ranger": (
        "e310eac21ddce900b8d7245495f32d6cac96c59b",
        "2d930ef52082734b64232cac766d4318b604f2a8",
        "9ec565687c8fd667355374326e6bee0658b6ba01",
    ),
    "rbv2_rpart": (
        "5127f7456da4caf0b8583e1f4e978b18c37a0167",
        "d59eb922ef5d919c432ded91c7c91a5b03e977cf",
        "67e8c956929b77c8ff1898f9724ccfca40ef7946",
    ),
    "rbv2_super": (
        "46716d003748ca1c6706c2ec91d7db1f1d9d15f1",
        "cfee7b2c05b58028a9416f9408456dc681fc2d28",
        "eb375b93a8a1fb40e64790e4d2745dac99588111",
    ),
    "rbv2_svm": (
        "6fe0d5438c0d048bec2bfe41831ee860161de6ca",
        "c8902ddf1e10a123962401975fc0e4ab78335fb5",
        "be9a3045a30c5d5c71005f0e9bba1810fa0cdeda",
    ),
    "rbv2_xgboost": (
        "f3d59fd38efe114aabd6c24177c6174f2bfd5a2b",
        "0d1d2b120022d2f07b1c7d0406dabb78d39b074f",
        "7c13b161aaf48a7bf7bb0ff2b010999f9119f42e",
    ),
}

FIGSHARE_URL = "https://ndownloader.figshare.com/files"
# The figshare id and the MD5 of each file.
LCBENCH_FILES = {
    "data_2k_lw.zip": ("21188598", "26c8493006358a15ce12041c0bfc12a2"),
    "metafeatures.json": ("21188673", "69ac66384e18c0309c85eb4657a9ba60"),
}
# YAHPO identifies LCBench's datasets by OpenML task id, and LCBench identifies them by name.
LCBENCH_TASKS = {
    "3945": "KDDCup09_appetency",
    "7593": "covertype",
    "34539": "Amazon_employee_access",
    "126025": "adult",
    "126026": "nomao",
    "126029": "bank-marketing",
    "146212": "shuttle",
    "167083": "numerai28.6",
    "167104": "Australian",
    "167149": "kr-vs-kp",
    "167152": "mfeat-factors",
    "167161": "credit-g",
    "167168": "vehicle",
    "167181": "kc1",
    "167184": "blood-transfusion-service-center",
    "167185": "cnae-9",
    "167190": "phoneme",
    "167200": "higgs",
    "167201": "connect-4",
    "168329": "helena",
    "168330": "jannis",
    "168331": "volkert",
    "168335": "MiniBooNE",
    "168868": "APSFailure",
    "168908": "christine",
    "168910": "fabert",
    "189354": "airlines",
    "189862": "jasmine",
    "189865": "sylvine",
    "189866": "albert",
    "189873": "dionis",
    "189905": "car",
    "189906": "segment",
    "189908": "Fashion-MNIST",
    "189909": "jungle_chess_2pcs_raw_endgame_complete",
}


def fetch_yahpo_file(scenario: str, file_name: str) -> Path:
    """Return the verified local path of one of a scenario's YAHPO_FILES, downloading it if necessary."""
    blob_id = YAHPO_BLOB_IDS[scenario][YAHPO_FILES.index(file_name)]
    url = f"{YAHPO_URL}/{scenario}/{file_name}"
    return fetch_file(f"yahpo/{scenario}/{file_name}", url, compute_git_blob_id, blob_id)


def fetch_lcbench_file(file_name: str) -> Path:
    """Return the verified local path of one of LCBENCH_FILES, downloading it if necessary."""
    figshare_id, md5 = LCBENCH_FILES[file_name]
    return fetch_file(f"lcbench/{file_name}", f"{FIGSHARE_URL}/{figshare_id}", compute_md5, md5)


def load_lcbench_meta_features() -> pd.DataFrame:
    """Return LCBench's copy of OpenML's qualities, with a row per dataset name."""
    qualities = json.loads(fetch_lcbench_file("metafeatures.json").read_bytes())
    return pd.DataFrame.from_dict(qualities, orient="index").astype(float).dropna(axis=1, how="all")
