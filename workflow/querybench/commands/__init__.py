"""The commands beside `querybench run`."""
