"""Draws dm_control's scenes, with GL or with Warp."""
