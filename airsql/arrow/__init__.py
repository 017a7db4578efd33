"""Rows as Arrow batches, and the one exact conversion between their types.

Every source yields Arrow batches and every sink takes them. A sink describes each of its columns with a
``convert.Limits``, and ``convert.convert_batches`` returns the same values in that column's type, or raises
an error that names the column and row. ``numbers``, ``times`` and ``intervals`` hold the rules for each
family of types, ``text`` formats values, ``frames`` takes rows from pandas and ``pandas_frames`` gives them
to it. All of them work on whole arrays, and raise ``ValueError`` for a value that would change.
"""
