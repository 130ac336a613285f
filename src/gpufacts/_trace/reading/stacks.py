"""The Python frames of a trace, and the ties from backward operators to forward ones."""


class PythonStacks:
    pass
