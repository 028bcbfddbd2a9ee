"""One expression graph: its nodes, the table of functions, loops and derivatives. It knows no statistics."""

from clinfit.graph import functions as functions
from clinfit.graph import special as special
from clinfit.graph.node import ONE as ONE
from clinfit.graph.node import ZERO as ZERO
from clinfit.graph.node import Node as Node
from clinfit.graph.node import Value as Value
from clinfit.graph.node import as_node as as_node
from clinfit.graph.node import symbol as symbol
from clinfit.graph.traversal import evaluate as evaluate
from clinfit.graph.traversal import substitute as substitute
from clinfit.graph.traversal import symbols_in as symbols_in
