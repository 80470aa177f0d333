"""Turn overrides such as `model=mgru` and the YAML files in conf/ into typed settings, with Hydra.

An override is one KEY=VALUE argument. To compose a config is to merge the defaults, the YAML files
and the overrides. A sweep is one command that starts several runs, as `-m seed=1,2` does.

Start with loading.py, which holds `load_config`. The other files are its steps:

    overrides.py            adapts what the user typed to Hydra's grammar
    composing.py            merges the defaults, the YAML files and the overrides
    hydra_errors.py         turns Hydra's exceptions into messages for the user
    options.py              checks the names of `model.` and `loss.` options
    inherit.py              the settings of a run that starts with `init_from=`
    resume.py, sweep.py     the settings of a run or a sweep that continues with `resume=`
    suggested_commands.py   the commands that messages suggest to the user
"""
