"""Measure a model's phone error rate (PER), and report it.

Start with evaluate.py, which shows a whole evaluation in order. The other modules are:

- settings.py: every setting of an evaluation.
- corpus_lookup.py: finds the corpus to score a checkpoint on.
- evaluator.py: runs a model over a split, and scores each utterance. Training uses it too.
- scoring.py: aligns a hypothesis with its reference as NIST sclite does, and counts the errors.
- bootstrap.py: confidence intervals and the paired bootstrap.
- results.py: results.json and the printed summary.
- report.py, report_figures.py: report.html.
- comparison.py: `speech report`, which ranks the results of several runs.
- boundaries.py: `speech compare`, which compares the times in two sets of label files.
"""
