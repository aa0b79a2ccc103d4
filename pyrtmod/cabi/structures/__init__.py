"""Structures and unions: their layout, their ctypes classes, and checked access to their fields."""
