"""Pupil traces, blinks and event-related responses from the frames of a recording."""
