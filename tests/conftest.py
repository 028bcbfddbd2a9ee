import os

# The tests' matrices are tiny, and idle BLAS threads spin on cores that the other test worker needs.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
