# The paper's protocol: `make paper`. It downloads YAHPO's six rbv2 surrogates and raw LCBench on first use.
notebooks: [05_paper, 06_tuning]

# F1 for rbv2 and validation accuracy for LCBench, with Table 3's batch sizes and learning rates.
table_rows: [rbv2_super, rbv2_svm, rbv2_xgboost, rbv2_ranger, rbv2_rpart, rbv2_aknn, lcbench_paper]
further_benchmarks: [lcdb]
methods: [imfas_plus, imfas_zero, ridge, nearest_curves, last_value, average_rank, meta_features_only, random]
seeds: 5
paper_epochs: 300
ablation_benchmarks: [rbv2_xgboost, lcbench_paper, lcdb]
further_seeds: 5

# LCBench's candidates, as the paper's text gives them: the union of each dataset's best three.
portfolio_by: final_val_accuracy
portfolio_k: 3
portfolio_highest: true
count_portfolios: true

# Hyperband. Table 1 keeps the paper's own batch sizes and learning rates.
benchmark: rbv2_xgboost
metric: f1
tuning_trials: 16
tuning_epochs: 300

# scheduler: tcp://127.0.0.1:8786  # run the sweep on a Dask cluster
