"""Running a whole program in the worker process: eagerly, or through a compiler."""
