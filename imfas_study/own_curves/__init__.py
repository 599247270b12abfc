"""Notebook 9, and the measurement of repeated advice.

Modules:
    inputs.py      the curves that the notebook reads, and the advice on them
    diagnostics.py counts that reveal a misread log
    figures.py     the stopping rule and the back-test
    answer.py      the notebook's answer
    sequential.py  the advice, followed through recorded searches
"""
