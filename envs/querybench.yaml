# Made from pyproject.toml by envs/update.py.
channels:
  - conda-forge
dependencies:
  - python>=3.11
  - pip
  - filelock>=3.16
  - huggingface_hub>=0.30
  - jinja2>=3.1
  - matplotlib-base>=3.9
  - mlxtend>=0.23
  - numpy>=2.0
  - onnx>=1.17
  - onnxruntime>=1.20
  - pandas>=2.2
  - pillow>=11
  - platformdirs>=4
  - pooch>=1.8
  - pydantic>=2.10
  - pyyaml>=6
  - safetensors>=0.5
  - scipy>=1.14
  - seaborn-base>=0.13
  - threadpoolctl>=3.5
  - timm>=1.0.15
  - pytorch>=2.11
  - torchvision>=0.26
  - tqdm>=4.66
  - pip:
      - pytorchcv>=0.0.74
