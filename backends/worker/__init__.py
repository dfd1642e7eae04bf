"""The process in which a library runs, and the suite's connection to it."""
