"""The error that the command line shows as one line, without a traceback."""


class InputError(ValueError):
    """A file, folder or setting that the user gave cannot be used. The message names it."""
