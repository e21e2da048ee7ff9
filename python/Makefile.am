# pip installs the Python package.
EXTRA_DIST += %D%/pyproject.toml %D%/gpucoll/__init__.py %D%/gpucoll/_arrays.py \
  %D%/gpucoll/_calls.py %D%/gpucoll/_library.py %D%/gpucoll/py.typed
