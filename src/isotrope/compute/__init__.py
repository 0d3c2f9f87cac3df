"""How work is carried out: the plan, and the threads, devices and compiled kernels that it chooses among."""
