"""Turn overrides such as `model=mgru` and the YAML files in conf/ into typed settings, with Hydra.

An override is one KEY=VALUE argument. To compose a config is to merge the defaults, the YAML files
and the overrides. A sweep is one command that starts several runs, as `-m seed=1,2` does.

Start with loading.py, which holds `load_config`. The other files are its steps:

    overrides.py          adapts what the user typed to Hydra's grammar, and suggests commands
    composing.py          merges the defaults, the YAML files and the overrides
    mistakes.py           finds and explains a misspelt setting, or one that has no effect
    resume.py, sweep.py   the settings of a run or a sweep that continues with `resume=`
"""
