"""Where a large table's rows are worked on: local threads, Dask, Spark or torchrun's ranks.

A task's rows meet the model only through sums. So all that tasks share is fitted on a sample, each
shard of whole tasks is absorbed wherever it lies, and the records are merged.
"""
