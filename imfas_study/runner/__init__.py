"""`imfas run` and `imfas init`.

config.py     validates a params file (`params_file.py`) against the notebooks' parameters (`schema.py`)
              and imports the user's methods (`custom_methods.py`)
execute.py    runs notebooks, each in a `kernel.py` from the `fork_server.py`; `cleanup.py` cleans outputs
run.py        one whole run, with its `manifest.py`; `directories.py` retains earlier runs
report.py     writes the pages, with `markdown.py`; the index has an `introduction.py` and `findings.py`
init.py       copies the study into a directory
refresh.py    `make notebooks`
"""
