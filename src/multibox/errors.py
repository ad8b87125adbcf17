"""Failures that a user can put right. Each message names the file, the cause and the fix."""


class MultiboxError(Exception):
    """The base of them all: the command line prints these without a traceback."""


class ConfigError(MultiboxError, ValueError):
    """A setting or an argument is unknown or out of range."""


class DatasetError(MultiboxError):
    """A data set cannot be found, read or written."""


class ImageError(MultiboxError):
    """An image or a video cannot be decoded."""


class ModelError(MultiboxError):
    """A model cannot be found, read, built or translated."""


class TrainingError(MultiboxError):
    """A run cannot start or go on."""


class ExportError(MultiboxError):
    """An export cannot be written, or disagrees with the model it was made from."""
