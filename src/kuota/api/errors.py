"""The errors that are meant for users."""


class KuotaError(Exception):
    """A failure whose message names its cause, so it is shown without a traceback."""


class InvalidError(KuotaError, ValueError):
    """A value that a user wrote cannot be used."""
