"""Sizers say which shapes a job may take. The names here are the public interface; see docs/sizers.md."""

from kuota.api.errors import InvalidError
from kuota.api.quantity import parse as parse_quantity
from kuota.api.resizing import is_gpu
from kuota.sizing.interface import MAX_SHAPES, Answer, FlavorInfo, PodSetInfo, PodSetShape, Question, Shape, Sizer
from kuota.sizing.ranges import accepted_totals, shapes_by_gpus

__all__ = [
    "MAX_SHAPES",
    "Answer",
    "FlavorInfo",
    "InvalidError",
    "PodSetInfo",
    "PodSetShape",
    "Question",
    "Shape",
    "Sizer",
    "accepted_totals",
    "is_gpu",
    "parse_quantity",
    "shapes_by_gpus",
]
