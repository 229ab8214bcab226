"""Formulas that fp16 would get wrong as they are written, though their operands and results fit it.

Each pass follows values through a region of the graph in a form that loses nothing, and builds them again where they
leave it. None touches a graph without such a region.
"""
