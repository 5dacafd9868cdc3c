"""What end-to-end tests share. docs/testing.md describes it."""

from support.job import Job
from support.machine import ROOT, Machine
from support.tool import Tool, Verdict

__all__ = ["ROOT", "Job", "Machine", "Tool", "Verdict"]
