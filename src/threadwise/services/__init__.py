"""Application services: one class per group of use cases.

Each service receives its dependencies as constructor arguments, and `Forum` composes them.
Modules that load large libraries are imported inside the methods that need them.
"""
