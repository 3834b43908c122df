"""The exception for errors that the user can correct."""


class InputError(ValueError):
    """Invalid data or usage. The message names the file, column or option, and the remedy."""
