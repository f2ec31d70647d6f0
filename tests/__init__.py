import os
import sys

# Container images often set this, and then every start of Python compiles the libraries again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
