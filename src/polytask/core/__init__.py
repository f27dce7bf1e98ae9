"""The maths, on tensors. Private.

Tensors keep their axes in one order: (members, outputs, rows or tasks, width).
"""
