"""Runs attacks written for one image on many at once, and alone holds the target."""
