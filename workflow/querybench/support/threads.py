"""The OpenMP libraries of this process, which take long to find."""

from functools import cache

from threadpoolctl import ThreadpoolController


@cache
def openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")
