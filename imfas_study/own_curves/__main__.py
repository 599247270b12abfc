"""Runs the measurement in `sequential.py`. Functions of `__main__` itself would not be cached."""

from imfas_study.own_curves.sequential import main

if __name__ == "__main__":
    main()
