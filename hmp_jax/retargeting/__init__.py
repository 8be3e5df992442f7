"""Mapping any rig or marker set to the common humanoid and back: joints, scale and up axis."""
