"""Sizers say which shapes a job may take. The names here are the public interface; see docs/sizers.md."""

from kuota.api.errors import InvalidError
from kuota.sizing.interface import Answer, FlavorInfo, PodSetInfo, PodSetShape, Question, Shape, Sizer
from kuota.sizing.ranges import accepted_totals, shapes_by_gpus

__all__ = [
    "Answer",
    "FlavorInfo",
    "InvalidError",
    "PodSetInfo",
    "PodSetShape",
    "Question",
    "Shape",
    "Sizer",
    "accepted_totals",
    "shapes_by_gpus",
]
