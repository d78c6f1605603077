from tests.training.conftest import trace_each_stage_once

__all__ = ["trace_each_stage_once"]
