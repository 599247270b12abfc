name: Downloads

on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

env:
  UV_TORCH_BACKEND: cpu  # the default build carries several GB of CUDA libraries

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - run: make check-downloads
