# The run behind docs/results.md, which says how each row differs from paper.yaml, docs/imfas-plus.md and
# docs/racing.md. Names with tables/, the *_prerelease ones and lcbench_raw_loss are in IMFAS_DATA/tables/.
notebooks: [05_paper, 06_tuning, 07_imfas_plus, 08_race, 10_imfas_zero, 11_pruner, 12_tuner]

table_rows:
  - rbv2_super_prerelease
  - rbv2_svm_prerelease
  - rbv2_xgboost
  - rbv2_ranger_prerelease
  - rbv2_rpart
  - rbv2_aknn_prerelease
  - lcbench_surrogate
further_benchmarks: [lcdb, lcbench_raw_loss]
methods: [imfas_plus, imfas_zero, ridge, nearest_curves, last_value, average_rank, meta_features_only, random]
seeds: 5
paper_epochs: 300
ablation_benchmarks: [rbv2_xgboost, lcbench_surrogate]
further_seeds: 2
count_portfolios: true

# Hyperband. Table 1 keeps the paper's own batch sizes and learning rates.
benchmark: rbv2_xgboost
metric: f1
tuning_trials: 12
tuning_epochs: 300
tuning_seeds: 1

# imfas_plus was designed on the first six tables only.
folds: 5
epochs: 100  # of imfas in notebook 7; notebook 5 has it at the paper's 300
plus_thorough: false
workers: null
plus_benchmarks:
  - tables/lcdb
  - tables/lcbench_surrogate
  - tables/metalc
  - tables/rbv2_rpart
  - tables/rbv2_xgboost
  - tables/rbv2_svm_prerelease
  - tables/lcbench_raw_loss
  - tables/rbv2_ranger_prerelease
  - tables/rbv2_aknn_prerelease
  - tables/rbv2_super_prerelease
race_benchmarks:
  - tables/lcdb
  - tables/lcbench_surrogate
  - tables/rbv2_xgboost
  - tables/rbv2_rpart
  - tables/lcbench_raw_loss
  - tables/rbv2_super_prerelease
race_searches: [algoperf, deepobs, dopamine_atari]  # in IMFAS_DATA/searches/
race_datasets: null
rival_tuning_datasets: null

# imfas_zero was designed on algoperf, arlbench, baker_vision and stepback only.
zero_collections: [algoperf, arlbench, baker_vision, deepobs, dopamine_atari, nmtlc, stepback]
zero_draws: 32
# docs/pruner.md. The pruner was designed on algoperf, arlbench, baker_vision and stepback, with another seed.
pruner_collections: [algoperf, arlbench, baker_vision, deepobs, dopamine_atari, nmtlc, stepback]
pruner_draws: 32
tuner_tasks: [digits_network, cancer_boosting, diabetes_network, photo_network]
tuner_budget: 10
tuner_seeds: 5
