"""The program: layers over strided views of storages, which expand into steps, one for each stage."""
