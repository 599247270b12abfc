# Which of my runs deserve more compute? As it stands, this reads the example in params/example.
# For your own curves, set `running`, here or with -p NAME VALUE. Paths are relative to
# the directory in which you run the command.
notebooks:
  - 09_own_curves

running: null             # a table, a tracker's export or a directory of logs, such as params/example/running.csv
score: null               # the metric's name, such as val_loss; null chooses the validation metric
direction: null           # maximize or minimize; null takes what the metric's name implies
planned: null             # the epoch or step at which a run is finished, unless the logs or the past say

target: last              # or best, if you keep each run's best checkpoint
keep: 3                   # this many leaders are never told to stop
risk: 0.05                # the accepted probability of losing the best run, over the whole search

past: null                # optional: finished searches, such as params/example/past.csv
meta_features: null       # optional: a row per dataset, such as params/example/datasets.csv
algorithm_features: null  # optional: a row per candidate
columns: null             # optional: unusual column names, such as {algorithm: arch, fidelity: round}
