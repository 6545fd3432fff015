"""Logs as one JSON object a line, so that users' text cannot pass for a line of its own."""

import logging

from msgspec import json

from kuota.api.times import render_time

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "taskName"}


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": render_time(record.created),
            "level": record.levelname.lower(),
            "msg": record.getMessage(),
        }
        line |= {key: value for key, value in vars(record).items() if key not in _STANDARD}
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.encode(line, enc_hook=str).decode()


def configure_logging(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("kuota").setLevel(level.upper())
