"""Data sets, each as a list of `Example`. A new one is one adapter file and one line in `sources`."""

from data.sources import load

__all__ = ["load"]
