"""Random programs, compiled to native code and compared with the interpreter.

`python -m tests.fuzz --count 20000` runs many, and shrinks those that fail.
"""
