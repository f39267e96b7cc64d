"""Logging, for the whole process: lines for people on a terminal, and JSON lines anywhere else."""

import logging
import sys

import structlog
from structlog.typing import Processor


def configure() -> None:
    shared: list[Processor] = [structlog.processors.add_log_level]
    if sys.stderr.isatty():
        shared.append(structlog.processors.TimeStamper("%H:%M:%S", utc=False))
        last: list[Processor] = [
            structlog.dev.ConsoleRenderer(
                sort_keys=False, pad_event_to=18, exception_formatter=structlog.dev.plain_traceback
            )
        ]
    else:
        shared.append(structlog.processors.TimeStamper("iso"))
        last = [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    structlog.configure(
        processors=[*shared, *last],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    libraries = logging.StreamHandler(sys.stderr)
    libraries.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *last],
            foreign_pre_chain=[*shared, structlog.stdlib.add_logger_name],
        )
    )
    logging.basicConfig(handlers=[libraries], level=logging.WARNING)
    # What the SDK says of an upstream's bad reply quotes it, secrets and all. We report the failure ourselves.
    logging.getLogger("mcp.client").setLevel(logging.CRITICAL)
    logging.captureWarnings(True)
