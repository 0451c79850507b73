"""Probe, plan, read and validate clips, with numpy. Every caller comes through here."""
