"""Decoding of images, audio and video into arrays."""
