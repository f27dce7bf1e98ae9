"""What a fitted model is made of, and what it answers. The maths runs on NumPy and on torch.

Arrays keep their axes in one order: members, outputs, rows or tasks, width.
"""
