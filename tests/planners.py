"""Planners that send small inputs down the paths of large ones."""

from dataclasses import replace

import numpy as np

from isotrope.compute.plan import Planner
from isotrope.compute.processor import host

AS_FOR_LARGE_DATA = Planner(loading=-np.inf, thread_work=1, small_job=0, few_cells=0)
ALWAYS_PACKING = replace(AS_FOR_LARGE_DATA, processor=host()._replace(int16_cost=0.1))
