"""The features that take part in a job's life. A new one is a file here, and an entry in PLUGINS."""

from kuota.controller.jobs.plugins.base import JobPlugin
from kuota.controller.jobs.plugins.dispatch import Dispatch
from kuota.controller.jobs.plugins.resizing import Resizing
from kuota.controller.jobs.plugins.topology import TopologyRequests

PLUGINS: tuple[JobPlugin, ...] = (Resizing(), Dispatch(), TopologyRequests())
