"""Run a task on many files. One that fails is reported, and the others go on.

run.py       Batch, which takes the steps below in order
jobs.py      finds the recordings, and names their results
process.py   finds one recording's transcript, and runs the task
workers.py   does that in several processes
output.py    saves the results, and decides what may be skipped or replaced
summary.py   summary.csv, with the outcome of each recording
"""
