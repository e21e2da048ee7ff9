# The installed env.sh and the modulefile put this copy on Python's path. pip installs the package too.
python_path = $(pkgdatadir)/python
python_packagedir = $(python_path)/gpucoll
dist_python_package_DATA = %D%/gpucoll/__init__.py %D%/gpucoll/_arrays.py %D%/gpucoll/_calls.py \
  %D%/gpucoll/_library.py %D%/gpucoll/py.typed
EXTRA_DIST += %D%/pyproject.toml
