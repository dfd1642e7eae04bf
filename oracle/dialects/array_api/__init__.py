"""The dialect of the Python array API standard."""
