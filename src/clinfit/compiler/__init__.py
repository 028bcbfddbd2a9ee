"""A graph to LLVM vector code. It knows no statistics."""

from clinfit.compiler.kernel import Call as Call
from clinfit.compiler.kernel import Kernel as Kernel
from clinfit.compiler.kernel import vector_width as vector_width
