# The whole study, in small, on real learning curves that ship with the package.
# Any name in a notebook's parameters cell can be set here, or with -p NAME VALUE.
notebooks:
  - 01_meta_dataset
  - 02_halving
  - 03_train_imfas
  - 04_explorer
  - 05_paper
  - 06_tuning
  - 07_imfas_plus
  - 08_race
  - 09_own_curves
  - 10_imfas_zero
  - 11_pruner
  - 12_tuner

benchmark: lcdb
seed: 0
epochs: 100  # the paper trains for 300
workers: 1  # these sweeps are over sooner than a second process starts
