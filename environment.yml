# From the root of the checkout:
#   conda env create -f environment.yml && conda activate imfas
#   make torchsort study PYTHON=python
# torchsort is optional, and is built afterwards because it needs torch to be installed.
# For the YAHPO benchmarks, see docs/data.md.
name: imfas
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pytorch-cpu
  - pip
  - pip:
      - --editable .[dask,dev,lab,ray]
