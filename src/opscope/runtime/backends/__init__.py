"""The runtimes that can execute a model, behind one small interface."""
