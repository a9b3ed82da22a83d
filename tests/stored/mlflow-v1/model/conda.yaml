channels:
- conda-forge
dependencies:
- python=3.11.7
- pip<=23.2.1
- pip:
  - mlflow==3.19.0
  - numpy==2.4.6
  - pandas==2.3.3
  - pyarrow==26.0.1
  - pydantic==2.14.4
  - pyyaml==6.0.5
  - safetensors==0.8.0
  - torch==2.13.0
name: mlflow-env
