"""MLflow: logging a run, and the model that MLflow loads and serves.

`tracker.py` follows a run, and sends its `record.py` to a process of its own, in which `mlflow_run.py` adds what
MLflow lacks. `model_files.py` packs the model, and `pyfunc.py` opens it.
"""
