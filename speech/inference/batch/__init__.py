"""Run a task on many files. If a file fails, it is reported, and the other files go on.

A task, from ../tasks.py, says what to compute. A job is one recording to compute it for.

run.py          Batch, which takes the steps below in order
jobs.py         finds the recordings, and makes their jobs
process.py      finds one recording's transcript, and runs the task
workers.py      does that in several processes
output.py       saves the results, and decides what may be skipped or replaced
provenance.py   records what each was made from, and keeps those that the user has edited
table.py        one CSV file with the rows of all recordings
summary.py      summary.csv, with the outcome of each recording
"""
